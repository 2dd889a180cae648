#include "io/output_file.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"
#include "io/path.hpp"

namespace kernelscope::io {

output_file::output_file(const char* operation, const std::string& path) : operation_(operation), path_(path) {
  static std::atomic<unsigned> next_number = 0;
  // On a shared file system, a process of another machine may have the same id.
  do {
    hidden_path_ = formatted("{}.kernelscope-{}-{}", folder_of(path), ::getpid(), next_number++);
    descriptor_ = ::open(hidden_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) fail_with_errno();
}

output_file::~output_file() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!hidden_path_.empty()) ::unlink(hidden_path_.c_str());
}

void output_file::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_with_errno();
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

void output_file::commit() {
  if (::close(std::exchange(descriptor_, -1)) != 0 || std::rename(hidden_path_.c_str(), path_.c_str()) != 0)
    fail_with_errno();
  hidden_path_.clear();
}

void output_file::fail_with_errno() const {
  const std::string cause = std::generic_category().message(errno);
  fail(operation_, "{}: cannot write it: {}", printable(path_), cause);
}

}  // namespace kernelscope::io
