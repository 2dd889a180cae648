#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "trace/record/rank_folder.hpp"

// A large tensor goes from its owner's memory, or from the ring, straight into a hidden file of its own. The archive
// puts a header before the values and gives the file its number once the tensor's turn has come.

namespace kernelscope::recording {

class values_file;

/// Bytes that belong `offset` bytes into a file's values.
struct values_piece {
  values_file* file;
  std::uint64_t offset;
  const unsigned char* data;
  std::uint64_t bytes;
};

/// It is removed when destroyed, unless it was published.
class values_file {
 public:
  /// `can_map` promises that the file system keeps the room of a page once it has been written to. The folder must
  /// outlive this. Throws if the file cannot be made.
  values_file(const rank_folder& folder, std::string name, std::uint64_t header_room, std::uint64_t bytes,
              bool can_map);
  ~values_file();
  values_file(const values_file&) = delete;
  values_file& operator=(const values_file&) = delete;

  std::uint64_t header_room() const { return header_room_; }
  std::uint64_t size() const { return header_room_ + bytes_; }

  /// For pieces that follow each other without a gap, from any thread. `publish` reports a failure.
  void write(std::span<const values_piece> run);
  /// After the last `write`. Many files may wait for their turn, and the program needs its descriptors.
  void close();

  /// The header must fill its room.
  void publish(std::int64_t number, std::string_view header);

 private:
  bool write_through_mapping(std::span<const values_piece> run);

  const rank_folder& folder_;
  std::string name_;
  const std::uint64_t header_room_, bytes_;
  const bool can_map_;
  int descriptor_ = -1;
  std::atomic<int> problem_ = 0;
  std::mutex writing_;
  std::once_flag mapped_;
  unsigned char* mapping_ = nullptr;
};

/// Decides which tensors get a file of their own, and fills those files. For any thread.
class values_store {
 public:
  /// `metadata_bytes` is the most that the header of a file without tensors can take. The references must outlive this.
  values_store(const settings& chosen, const rank_folder& folder, std::uint64_t metadata_bytes)
      : chosen_(chosen), folder_(folder), metadata_bytes_(metadata_bytes) {}

  /// Null if the values are to be held in memory. `text_bytes` is the length of the tensor's name and attributes.
  std::unique_ptr<values_file> create(std::uint64_t bytes, std::uint64_t text_bytes);
  /// Uses several threads, which last for the call.
  void write(const std::vector<values_piece>& pieces) const;

  /// Of the trace's other files, for the budget.
  void count(std::uint64_t bytes) { used_bytes_ += bytes; }

 private:
  const settings& chosen_;
  const rank_folder& folder_;
  const std::uint64_t metadata_bytes_;
  std::atomic<std::uint64_t> used_bytes_ = 0, created_ = 0;
};

}  // namespace kernelscope::recording
