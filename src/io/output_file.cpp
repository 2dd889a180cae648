#include "io/output_file.hpp"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"
#include "io/path.hpp"
#include "kernelscope/detail/files.hpp"

namespace kernelscope {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view page_start = "<!doctype html>";

[[noreturn]] void cannot_write(const char* operation, const std::string& path, int code) {
  fail(operation, "{}: cannot write it: {}", printable(path), std::generic_category().message(code));
}

/// The system would end the process with SIGXFSZ.
bool exceeds_size_limit(int descriptor, std::size_t bytes) {
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return false;
  struct stat status{};
  return ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) && status.st_size + bytes > limit.rlim_cur;
}

/// An error number, or 0.
int write_all(int descriptor, std::string_view bytes) {
  if (exceeds_size_limit(descriptor, bytes.size())) return EFBIG;
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return errno;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return 0;
}

bool is_standard_output(const std::string& path) {
  struct stat named{}, output{};
  if (::stat(path.c_str(), &named) != 0 || ::fstat(STDOUT_FILENO, &output) != 0) return false;
  return named.st_dev == output.st_dev && named.st_ino == output.st_ino;
}

/// Whether there is a file whose contents a write would destroy.
bool has_contents(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size > 0 &&
         !is_standard_output(path);
}

/// Past every link. A path that leads nowhere stays as it is.
std::string target_of(const std::string& path) {
  std::error_code problem;
  if (!fs::is_symlink(path, problem)) return path;
  const fs::path target = fs::canonical(path, problem);
  return problem ? path : target.string();
}

bool is_page(const std::string& path) {
  const std::string target = target_of(path);
  if (target.ends_with(".html") || target.ends_with(".htm")) return true;
  std::string start(page_start.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == page_start;
}

/// For a device, a pipe, or an empty file that the caller may hold open.
void write_in_place(const char* operation, const std::string& path, std::string_view bytes) {
  const int descriptor = is_standard_output(path) ? ::fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                                  : ::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  if (descriptor < 0) cannot_write(operation, path, errno);
  const int problem = write_all(descriptor, bytes);
  if (::close(descriptor) != 0 && problem == 0) cannot_write(operation, path, errno);
  if (problem != 0) cannot_write(operation, path, problem);
}

}  // namespace

namespace io {

output_file::output_file(const char* operation, const std::string& path) : operation_(operation), path_(path) {
  static std::atomic<unsigned> next_number = 0;
  // On a shared file system, a process of another machine may have the same id.
  do {
    hidden_path_ = formatted("{}.kernelscope-{}-{}", folder_of(path), ::getpid(), next_number++);
    descriptor_ = ::open(hidden_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) fail_with_errno();
  // A private file stays private.
  if (struct stat earlier{}; ::stat(path.c_str(), &earlier) == 0) ::fchmod(descriptor_, earlier.st_mode & ACCESSPERMS);
}

output_file::~output_file() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!hidden_path_.empty()) ::unlink(hidden_path_.c_str());
}

void output_file::write(std::string_view bytes) {
  if (const int problem = write_all(descriptor_, bytes); problem != 0) cannot_write(operation_, path_, problem);
}

void output_file::commit() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_with_errno();
  if (std::rename(hidden_path_.c_str(), path_.c_str()) != 0) fail_with_errno();
  hidden_path_.clear();
}

void output_file::fail_with_errno() const { cannot_write(operation_, path_, errno); }

}  // namespace io

void detail::check_page_path(const char* operation, const std::string& path, const std::vector<std::string>& inputs) {
  if (path.empty()) fail(operation, "the path is empty");
  for (const std::string& input : inputs) {
    std::error_code missing;
    if (fs::equivalent(path, input, missing)) fail(operation, "{} is an input", printable(input));
  }
  // Inputs lead to further files: a folder's, an index's shards, the weights that a trace names, a model's code.
  if (has_contents(path) && !is_page(path)) {
    fail(operation, "{} is not a page, and may be an input; remove it, or name another file", printable(path));
  }
}

void detail::write_file(const char* operation, const std::string& path, std::string_view bytes) {
  std::error_code missing;
  const bool exists = fs::exists(fs::symlink_status(path, missing));
  if (exists && !has_contents(path)) return write_in_place(operation, path, bytes);
  if (exists && ::access(path.c_str(), W_OK) != 0) cannot_write(operation, path, errno);
  io::output_file file(operation, target_of(path));
  file.write(bytes);
  file.commit();
}

}  // namespace kernelscope
