#include "trace/record/rank_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <random>

#include "core/format.hpp"
#include "core/text.hpp"
#include "trace/format/trace_format.hpp"
#include "trace/record/rank_claim.hpp"

namespace kernelscope::recording {
namespace {

namespace fs = std::filesystem;

constexpr char reserve_name[] = ".partial-reserve";

}  // namespace

void cannot(const char* action, const std::string& path, int code) {
  fail("trace", "cannot {} {}: {}", action, printable(path), std::generic_category().message(code));
}

int write_at(int file, std::uint64_t offset, const std::vector<std::string_view>& pieces) {
  std::vector<iovec> left;
  for (const std::string_view piece : pieces) {
    if (!piece.empty()) left.push_back({const_cast<char*>(piece.data()), piece.size()});
  }
  for (auto next = left.begin(); next != left.end();) {
    const auto count = static_cast<int>(std::min<std::ptrdiff_t>(left.end() - next, IOV_MAX));
    const ssize_t result = pwritev(file, &*next, count, static_cast<off_t>(offset));
    if (result < 0 && errno != EINTR) return errno;
    auto written = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
    offset += written;
    for (; next != left.end() && written >= next->iov_len; ++next) written -= next->iov_len;
    if (written > 0) *next = {static_cast<char*>(next->iov_base) + written, next->iov_len - written};
  }
  return 0;
}

rank_folder::rank_folder(const settings& chosen, std::string_view first_file)
    : path_(fs::path(chosen.folder) / io::rank_folder_name(chosen.place.rank)) {
  std::error_code problem;
  fs::create_directories(chosen.folder, problem);
  if (problem) cannot("create", chosen.folder, problem.value());

  // Renaming fails onto a folder with files, so of two processes with one rank only one gets it.
  const fs::path draft = fs::path(chosen.folder) / formatted(".starting-{:08x}", std::random_device()());
  if (mkdir(draft.c_str(), 0777) != 0) cannot("write in", chosen.folder, errno);
  try {
    descriptor_ = open(draft.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor_ < 0) cannot("write in", chosen.folder, errno);
    flock(descriptor_, LOCK_EX | LOCK_NB);  // Where the file system has no locks, overwriting goes unchecked.
    write(0, {first_file});
    if (rename(draft.c_str(), path_.c_str()) != 0) {
      if (errno == ENOTEMPTY || errno == EEXIST) refuse_taken_rank(path_);
      cannot("create", path_, errno);
    }
  } catch (...) {
    if (descriptor_ >= 0) close(descriptor_);
    fs::remove_all(draft, problem);
    throw;
  }
}

rank_folder::~rank_folder() { close(descriptor_); }

void rank_folder::write(std::int64_t number, const std::vector<std::string_view>& pieces) const {
  try {
    write_and_rename(partial_name, number, pieces);
  } catch (const error&) {
    unlinkat(descriptor_, partial_name, 0);
    throw;
  }
}

void rank_folder::write_and_rename(const std::string& hidden, std::int64_t number,
                                   const std::vector<std::string_view>& pieces) const {
  const std::string name = io::trace_file_name(number);
  const int file = openat(descriptor_, hidden.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  int problem = file < 0 ? errno : write_at(file, 0, pieces);
  if (file >= 0 && close(file) != 0 && problem == 0) problem = errno;
  if (problem == 0 && renameat(descriptor_, hidden.c_str(), descriptor_, name.c_str()) != 0) problem = errno;
  if (problem != 0) cannot_write(name, problem);
}

void rank_folder::cannot_write(const std::string& name, int code) const { cannot("write", path_ + '/' + name, code); }

void rank_folder::reserve(std::uint64_t bytes) const {
  const int file = openat(descriptor_, reserve_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0) return;
  write_at(file, 0, {std::string(bytes, ' ')});
  close(file);
}

void rank_folder::free_reserve() const { unlinkat(descriptor_, reserve_name, 0); }

void rank_folder::remove(std::int64_t number) const { unlinkat(descriptor_, io::trace_file_name(number).c_str(), 0); }

void rank_folder::unlock() const { flock(descriptor_, LOCK_UN); }

}  // namespace kernelscope::recording
