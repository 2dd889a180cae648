#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "trace/record/rank_folder.hpp"

// A large tensor goes from its owner's memory, or from the ring, straight into a hidden file of its own. The archive
// puts a header before the values and gives the file its number once the tensor's turn has come.

namespace kernelscope::recording {

/// A file is written in aligned parts of this size, which is that of the page cache's largest pages.
inline constexpr std::uint64_t stripe_bytes = 2 << 20;

/// Bytes that belong `offset` bytes into a file's values.
struct values_piece {
  std::uint64_t offset;
  const unsigned char* data;
  std::uint64_t bytes;
};

enum class write_method { plain, mapped };

/// It is removed when destroyed, unless it was published.
class values_file {
 public:
  /// `suits_mapping` is for the file system. The folder must outlive this. Throws if the file cannot be made.
  values_file(const rank_folder& folder, std::string name, std::uint64_t header_room, std::uint64_t bytes,
              bool suits_mapping);
  ~values_file();
  values_file(const values_file&) = delete;
  values_file& operator=(const values_file&) = delete;

  std::uint64_t header_room() const { return header_room_; }
  std::uint64_t size() const { return header_room_ + bytes_; }
  bool can_map() const { return can_map_; }
  /// The offsets in the values at which a stripe begins and ends.
  std::pair<std::uint64_t, std::uint64_t> stripe_around(std::uint64_t offset) const;

  /// For pieces of one stripe in the order of their offsets, from any thread. `publish` reports a failure.
  void write(std::span<const values_piece> pieces, write_method method);
  /// After the last `write`. Many files may wait for their turn, and the program needs its descriptors.
  void close();

  /// The header must fill its room.
  void publish(std::int64_t number, std::string_view header);

 private:
  void write_plainly(std::span<const values_piece> pieces);
  bool write_through_mapping(std::span<const values_piece> pieces);

  const rank_folder& folder_;
  std::string name_;
  const std::uint64_t header_room_, bytes_;
  bool can_map_ = false;
  int descriptor_ = -1;
  std::atomic<int> problem_ = 0;
  std::once_flag mapped_;
  unsigned char* mapping_ = nullptr;
};

}  // namespace kernelscope::recording
