#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace kernelscope::io {

/// Bytes in memory, and what keeps them there.
struct held_bytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

/// Heap memory that is not yet written, aligned for any dtype.
class heap_bytes {
 public:
  /// Refuses a size past the limit, or one that the machine cannot give.
  explicit heap_bytes(std::uint64_t size);

  char* data() const { return static_cast<char*>(memory_.get()); }
  held_bytes held() const { return {{data(), size_}, memory_}; }

 private:
  std::shared_ptr<void> memory_;
  std::uint64_t size_;
};

/// Bytes that need not be in memory until someone asks: a file, or a member of an archive.
class source {
 public:
  source(std::string path, std::uint64_t size) : path_(std::move(path)), size_(size) {}
  virtual ~source() = default;
  source(const source&) = delete;
  source& operator=(const source&) = delete;

  /// Of the file that holds the bytes, as the user wrote it.
  const std::string& path() const { return path_; }
  std::uint64_t size() const { return size_; }
  /// All `size()` bytes. Safe to call from several threads.
  virtual held_bytes hold() const = 0;
  /// At least the first `count` bytes, if there are so many. This spares inflating a member for its header.
  virtual held_bytes head(std::uint64_t /*count*/) const { return hold(); }

 private:
  std::string path_;
  std::uint64_t size_;
};

using source_ptr = std::shared_ptr<const source>;

/// Keeps no descriptor open, and any number of files may be open at once. A pipe is read to its end.
source_ptr open_file(const std::string& path);

source_ptr in_memory(const std::string& path, held_bytes content);

}  // namespace kernelscope::io
