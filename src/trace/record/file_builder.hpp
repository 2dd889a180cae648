#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/formats/safetensors.hpp"
#include "trace/record/watch.hpp"

namespace kernelscope::recording {

using metadata = std::map<std::string, std::string>;

/// The stored names of the tensors that a point refers to.
struct stored_links {
  std::vector<std::string> inputs;
  std::string mask, positions;
};

/// A record as a file holds it.
struct file_entry {
  file_entry(record from, std::string name, const stored_links& links, const std::optional<alarm>& found);

  /// At least what it adds to a file.
  std::uint64_t most_bytes() const;
  /// Empty if the values are in a file of their own.
  std::string_view data() const;

  record content;
  io::safetensors_entry stored;
  /// A JSON object.
  std::string attributes;
  io::summary_fields summary{};
};

/// The bytes of one file of a trace. The entries must outlive it.
class file_image {
 public:
  /// The header is padded to `header_room` bytes if it has fewer.
  file_image(std::span<const file_entry> entries, metadata about, std::uint64_t header_room = 0);
  file_image(const file_image&) = delete;
  file_image& operator=(const file_image&) = delete;

  const std::vector<std::string_view>& pieces() const { return pieces_; }
  std::uint64_t size() const { return size_; }

 private:
  std::string header_;
  std::vector<std::string_view> pieces_;
  std::uint64_t size_ = 0;
};

}  // namespace kernelscope::recording
