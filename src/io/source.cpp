#include "io/source.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <system_error>

#include "io/limits.hpp"
#include "io/mapping.hpp"
#include "io/refusal.hpp"
#include "io/unchanged.hpp"

namespace kernelscope::io {
namespace {

/// So many files stay in memory for as long as they are open, which saves mapping one again for each of its tensors.
constexpr int most_kept = 4096;
/// Up to this size a copy is cheaper than a mapping.
constexpr std::uint64_t small_file = 4096;

std::atomic<int> kept_files = 0;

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

  held_bytes contents(const std::shared_ptr<opened_file>& file) const {
    const auto size = static_cast<std::uint64_t>(file->status.st_size);
    if (size > small_file) {
      if (std::optional<held_bytes> mapped = map_file(number_, file)) return std::move(*mapped);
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
      : source(path, status.st_size), opened_(new opened_file{path, absolute(path), status}) {}
  ~disk_file() override {
    if (kept_) --kept_files;
  }

  held_bytes hold() const override {
    if (size() > small_file) change_watch::note(opened_);
    // A run that starts again cuts many files. Going on with each would only measure zeros.
    if (any_file_lost_pages() && opened_->has_changed()) throw refusal(file_has_changed);
    const std::lock_guard lock(mutex_);
    if (auto owner = shared_.lock()) return {bytes_, std::move(owner)};
    const descriptor file(opened_->absolute_path);
    if (!opened_->is_as(file.status())) throw refusal(file_has_changed);
    held_bytes held = file.contents(opened_);
    bytes_ = held.bytes;
    shared_ = held.owner;
    if (kept_files < most_kept) {
      ++kept_files;
      kept_ = held.owner;
    }
    return held;
  }

 private:
  std::shared_ptr<opened_file> opened_;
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
