#include "io/source.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <system_error>

#include "io/limits.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

/// Linux gives a process 65,530 mappings. Past this many, files are copied to the heap.
constexpr int most_mappings = 30'000;
/// So many files stay in memory for as long as they are open, which saves mapping one again for each of its tensors.
constexpr int most_kept = 4096;
/// Up to this size a copy is cheaper than a mapping.
constexpr std::uint64_t small_file = 4096;

std::atomic<int> live_mappings = 0, kept_files = 0;

[[noreturn]] void refuse_errno(const char* action) {
  refuse("cannot {} it: {}", action, std::generic_category().message(errno));
}

class descriptor {
 public:
  explicit descriptor(const std::string& path) : number_(::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (number_ < 0) refuse_errno("open");
  }
  ~descriptor() { ::close(number_); }
  descriptor(const descriptor&) = delete;
  descriptor& operator=(const descriptor&) = delete;

  struct stat status() const {
    struct stat result{};
    if (::fstat(number_, &result) != 0) refuse_errno("read");
    return result;
  }

  /// Short only at the end of the file.
  std::uint64_t read(char* out, std::uint64_t size) const {
    std::uint64_t done = 0;
    while (done < size) {
      const ssize_t count = ::read(number_, out + done, size - done);
      if (count == 0) break;
      if (count < 0 && errno != EINTR) refuse_errno("read");
      done += std::max<ssize_t>(count, 0);
    }
    return done;
  }

  held_bytes contents(std::uint64_t size) const {
    if (size > small_file && live_mappings < most_mappings) {
      void* const start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, number_, 0);
      if (start != MAP_FAILED) {
        ++live_mappings;
        const auto unmap = [size](void* mapping) {
          ::munmap(mapping, size);
          --live_mappings;
        };
        return {{static_cast<const char*>(start), size}, std::shared_ptr<void>(start, unmap)};
      }
      if (errno != ENODEV) refuse_errno("map");
    }
    const heap_bytes copy(size);
    if (read(copy.data(), size) != size) refuse("truncated while it was being read");
    return copy.held();
  }

  held_bytes drain() const {
    constexpr std::uint64_t step = 1 << 20;
    const auto text = std::make_shared<std::string>();
    for (std::uint64_t count = step; count == step;) {
      const std::uint64_t done = text->size();
      if (done >= limits::heap_bytes) refuse("a pipe is limited to {} GiB", limits::heap_bytes >> 30);
      text->resize(done + step);
      count = read(text->data() + done, step);
      text->resize(done + count);
    }
    return {*text, text};
  }

 private:
  int number_;
};

std::string absolute(const std::string& path) {
  if (path.starts_with('/')) return path;
  const std::unique_ptr<char, void (*)(void*)> here(::getcwd(nullptr, 0), std::free);
  return here ? here.get() + ("/" + path) : path;
}

class disk_file : public source {
 public:
  disk_file(const std::string& path, const struct stat& status)
      : source(path, status.st_size), absolute_path_(absolute(path)), modified_(status.st_mtim) {}
  ~disk_file() override {
    if (kept_) --kept_files;
  }

  held_bytes hold() const override {
    const std::lock_guard lock(mutex_);
    if (auto owner = shared_.lock()) return {bytes_, std::move(owner)};
    const descriptor file(absolute_path_);
    const struct stat now = file.status();
    if (static_cast<std::uint64_t>(now.st_size) != size() || now.st_mtim.tv_sec != modified_.tv_sec ||
        now.st_mtim.tv_nsec != modified_.tv_nsec) {
      refuse("the file has changed since it was opened");
    }
    held_bytes held = file.contents(size());
    bytes_ = held.bytes;
    shared_ = held.owner;
    if (kept_files < most_kept) {
      ++kept_files;
      kept_ = held.owner;
    }
    return held;
  }

 private:
  std::string absolute_path_;
  timespec modified_;
  mutable std::mutex mutex_;
  mutable std::string_view bytes_;
  mutable std::weak_ptr<const void> shared_;
  mutable std::shared_ptr<const void> kept_;
};

class memory_file : public source {
 public:
  memory_file(const std::string& path, held_bytes content)
      : source(path, content.bytes.size()), content_(std::move(content)) {}
  held_bytes hold() const override { return content_; }

 private:
  held_bytes content_;
};

}  // namespace

heap_bytes::heap_bytes(std::uint64_t size) : size_(size) {
  if (size > limits::heap_bytes) {
    refuse("too large: it needs {} bytes of memory, and the limit is {} GiB", size, limits::heap_bytes >> 30);
  }
  memory_.reset(std::malloc(std::max<std::uint64_t>(size, 1)), std::free);
  if (!memory_) refuse("too large: this machine cannot give the {} bytes of memory that it needs", size);
}

source_ptr open_file(const std::string& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) refuse_errno("open");
  if (S_ISFIFO(status.st_mode)) return in_memory(path, descriptor(path).drain());
  if (!S_ISREG(status.st_mode)) refuse("it is {}; expected a file", S_ISDIR(status.st_mode) ? "a folder" : "a device");
  return std::make_shared<disk_file>(path, status);
}

source_ptr in_memory(const std::string& path, held_bytes content) {
  return std::make_shared<memory_file>(path, std::move(content));
}

}  // namespace kernelscope::io
