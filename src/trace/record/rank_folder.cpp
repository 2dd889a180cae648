#include "trace/record/rank_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <filesystem>
#include <optional>
#include <random>

#include "core/format.hpp"
#include "core/text.hpp"
#include "io/formats/safetensors.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::recording {
namespace {

namespace fs = std::filesystem;

constexpr char partial_name[] = ".partial";

[[noreturn]] void cannot(const char* action, const std::string& path, int code) {
  fail("trace", "cannot {} {}: {}", action, printable(path), std::generic_category().message(code));
}

[[noreturn]] void refuse_earlier_trace(const fs::path& path) {
  fail("trace", "{} holds an earlier trace. Remove it, name another folder, or set KERNELSCOPE_TRACE_OVERWRITE=1",
       printable(path.string()));
}

int open_folder(const fs::path& path) { return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); }

/// An error number, or 0.
int write_all(int file, const std::vector<std::string_view>& pieces) {
  std::vector<iovec> left;
  for (const std::string_view piece : pieces) {
    if (!piece.empty()) left.push_back({const_cast<char*>(piece.data()), piece.size()});
  }
  for (auto next = left.begin(); next != left.end();) {
    const ssize_t result = writev(file, &*next, static_cast<int>(std::min<std::ptrdiff_t>(left.end() - next, IOV_MAX)));
    if (result < 0 && errno != EINTR) return errno;
    auto written = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
    for (; next != left.end() && written >= next->iov_len; ++next) written -= next->iov_len;
    if (written > 0) *next = {static_cast<char*>(next->iov_base) + written, next->iov_len - written};
  }
  return 0;
}

/// A folder that is missing, or that its own rank is just replacing, has no entries.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code problem;
  for (fs::directory_iterator entry(folder, problem), end; !problem && entry != end; entry.increment(problem)) {
    entries.push_back(entry->path());
  }
  return entries;
}

/// Unset if the file cannot be read, and empty if it lacks the key.
std::optional<std::string> stated_in(const fs::path& file, const char* key) {
  try {
    return io::load_safetensors(file).attributes[key];
  } catch (const error&) {
    return std::nullopt;
  }
}

/// Whether another rank's folder is from a run with another number of ranks.
bool is_from_another_run(const fs::path& folder, const launcher_rank& place) {
  const std::optional<std::string> stated = stated_in(folder / io::trace_file_name(0), io::trace_metadata::world_size);
  return stated && *stated != (place.world_size ? std::to_string(*place.world_size) : "");
}

bool holds_another_run(const fs::path& trace, const launcher_rank& place) {
  return std::ranges::any_of(entries_of(trace), [&](const fs::path& folder) {
    return io::rank_of_folder(folder.filename().string()) && is_from_another_run(folder, place);
  });
}

/// Without a world size a rank is only a number, so the next free one does as well.
std::optional<int> free_rank(const fs::path& trace, const launcher_rank& place) {
  if (holds_another_run(trace, place)) return std::nullopt;
  std::error_code ignored;
  int rank = place.rank;
  while (fs::exists(trace / io::rank_folder_name(rank), ignored)) ++rank;
  if (place.world_size && rank != place.rank) return std::nullopt;
  return rank;
}

std::string time_of_last_file(const fs::path& folder) {
  std::int64_t last = 0;
  for (const fs::path& file : entries_of(folder)) {
    last = std::max(last, io::number_of_trace_file(file.filename().string()).value_or(0));
  }
  return stated_in(folder / io::trace_file_name(last), io::trace_metadata::time).value_or("");
}

/// Deletes only what a recorder writes.
void remove_rank_folder(const fs::path& folder) {
  std::error_code ignored;
  if (fs::is_symlink(folder, ignored)) {
    fail("trace", "{} is a link, so what it leads to is not overwritten", printable(folder.string()));
  }
  const int descriptor = open_folder(folder);
  if (descriptor < 0) return;
  const bool in_use = flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  if (in_use) fail("trace", "another process is recording into {}", printable(folder.string()));
  const std::vector<fs::path> entries = entries_of(folder);
  for (const fs::path& entry : entries) {
    if (!io::number_of_trace_file(entry.filename().string()) && entry.filename() != partial_name) {
      fail("trace", "{} is no part of a trace, so its folder is not overwritten", printable(entry.string()));
    }
  }
  for (const fs::path& entry : entries) {
    if (unlink(entry.c_str()) != 0 && errno != ENOENT) cannot("remove", entry, errno);
  }
  if (rmdir(folder.c_str()) != 0 && errno != ENOENT) cannot("remove", folder, errno);
}

}  // namespace

std::string remove_earlier_trace(const settings& chosen) {
  std::string time = time_of_last_file(fs::path(chosen.folder) / io::rank_folder_name(chosen.place.rank));
  for (const fs::path& folder : entries_of(chosen.folder)) {
    const std::optional<int> rank = io::rank_of_folder(folder.filename().string());
    if (!rank) continue;
    // A rank that this run has too replaces its own folder.
    const bool is_surplus = *rank >= chosen.place.world_size.value_or(chosen.place.rank + 1);
    if (*rank == chosen.place.rank || (is_surplus && is_from_another_run(folder, chosen.place))) {
      remove_rank_folder(folder);
    }
  }
  return time;
}

free_place::free_place(settings& chosen) {
  const fs::path trace = chosen.folder;
  std::error_code ignored;  // The rank's folder reports it.
  fs::create_directories(trace, ignored);
  descriptor_ = open_folder(trace);
  // Where the file system has no locks, the loser of a race is refused, and says so.
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
  for (int group = io::second_group;; ++group) {
    if (const std::optional<int> rank = free_rank(chosen.folder, chosen.place)) {
      chosen.place.rank = *rank;
      return;
    }
    chosen.folder = trace / io::group_folder_name(group);
  }
}

free_place::~free_place() {
  // A child that was forked meanwhile would keep the lock.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

rank_folder::rank_folder(const settings& chosen, std::string_view first_file)
    : path_(fs::path(chosen.folder) / io::rank_folder_name(chosen.place.rank)) {
  std::error_code problem;
  fs::create_directories(chosen.folder, problem);
  if (problem) cannot("create", chosen.folder, problem.value());
  if (!chosen.overwrite && holds_another_run(chosen.folder, chosen.place)) refuse_earlier_trace(chosen.folder);

  // Renaming fails onto a folder with files, so of two processes with one rank only one gets it.
  const fs::path draft = fs::path(chosen.folder) / formatted(".starting-{:08x}", std::random_device()());
  if (mkdir(draft.c_str(), 0777) != 0) cannot("write in", chosen.folder, errno);
  try {
    descriptor_ = open_folder(draft);
    if (descriptor_ < 0) cannot("write in", chosen.folder, errno);
    flock(descriptor_, LOCK_EX | LOCK_NB);  // Where the file system has no locks, overwriting goes unchecked.
    write(0, {first_file});
    if (rename(draft.c_str(), path_.c_str()) != 0) {
      if (errno == ENOTEMPTY || errno == EEXIST) refuse_earlier_trace(path_);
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
  const std::string name = io::trace_file_name(number);
  const int file = openat(descriptor_, partial_name, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  int problem = file < 0 ? errno : write_all(file, pieces);
  if (file >= 0 && close(file) != 0 && problem == 0) problem = errno;
  if (problem == 0 && renameat(descriptor_, partial_name, descriptor_, name.c_str()) != 0) problem = errno;
  if (problem == 0) return;
  unlinkat(descriptor_, partial_name, 0);
  cannot("write", path_ + '/' + name, problem);
}

void rank_folder::remove(std::int64_t number) const { unlinkat(descriptor_, io::trace_file_name(number).c_str(), 0); }

void rank_folder::unlock() const { flock(descriptor_, LOCK_UN); }

}  // namespace kernelscope::recording
