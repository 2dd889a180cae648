#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/source.hpp"

namespace kernelscope::io {

struct zip_member {
  std::string name;
  /// Mapped if it is stored, and inflated on demand if it is compressed.
  source_ptr content;
};

struct zip_archive {
  std::vector<zip_member> members;
  /// Those that are neither of a member nor of the directory.
  std::uint64_t unread_bytes = 0;
};

/// PyTorch may write checksums that are not valid. Those of compressed members are always verified.
enum class stored_checksums { verify, ignore };

bool is_zip(std::string_view bytes);

/// From the start of an archive, without its directory. Empty if there is none.
std::string_view first_member_name(std::string_view bytes);

/// The archives of a file that holds one, or several in a row.
std::vector<source_ptr> split_archives(const source_ptr& file);

/// The files of an archive, in its order. A checksum is verified when its member is first held.
zip_archive read_zip(const source_ptr& file, stored_checksums checksums);

}  // namespace kernelscope::io
