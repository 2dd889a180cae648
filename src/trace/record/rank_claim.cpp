#include "trace/record/rank_claim.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "core/format.hpp"
#include "core/text.hpp"
#include "io/formats/safetensors.hpp"
#include "trace/format/trace_format.hpp"
#include "trace/record/launch_time.hpp"
#include "trace/record/rank_folder.hpp"

namespace kernelscope::recording {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse_earlier_trace(const fs::path& path) {
  fail("trace", "{} holds an earlier trace. Remove it, name another folder, or set KERNELSCOPE_TRACE_OVERWRITE=1",
       printable(path.string()));
}

/// The process that has the folder cannot know that another was turned away, so its trace is told.
void refuse_if_in_use(const fs::path& folder) {
  if (!is_in_use(AT_FDCWD, folder)) return;
  mark_unrecorded_process(AT_FDCWD, folder);
  fail("trace", "another process is recording into {}. Give each a rank of its own", printable(folder.string()));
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

/// Whether it is being written, or has been since this run began.
bool is_of_this_run(const fs::path& folder) {
  if (is_in_use(AT_FDCWD, folder)) return true;
  const std::optional<std::int64_t> written = parse_integer(time_of_last_file(folder));
  return written && *written > launch_time().value_or(*written);
}

bool is_written_by_a_recorder(const std::string& name) {
  return io::number_of_trace_file(name) || name.starts_with(partial_name) || name == io::unrecorded_process_file;
}

/// Deletes only what a recorder writes.
void remove_rank_folder(const fs::path& folder) {
  std::error_code ignored;
  if (fs::is_symlink(folder, ignored)) {
    fail("trace", "{} is a link, so what it leads to is not overwritten", printable(folder.string()));
  }
  if (!fs::is_directory(folder, ignored)) return;
  if (is_in_use(AT_FDCWD, folder)) fail("trace", "another process is recording into {}", printable(folder.string()));
  const std::vector<fs::path> entries = entries_of(folder);
  for (const fs::path& entry : entries) {
    if (!is_written_by_a_recorder(entry.filename().string())) {
      fail("trace", "{} is no part of a trace, so its folder is not overwritten", printable(entry.string()));
    }
  }
  for (const fs::path& entry : entries) {
    if (unlink(entry.c_str()) != 0 && errno != ENOENT) cannot("remove", entry, errno);
  }
  if (rmdir(folder.c_str()) != 0 && errno != ENOENT) cannot("remove", folder, errno);
}

/// Whether an earlier run's process had this rank too, and moved to that folder.
bool moved_from(const fs::path& folder, int rank) {
  return stated_in(folder / io::trace_file_name(0), io::trace_metadata::wanted_rank) == std::to_string(rank);
}

/// For the processes of one `kernelscope record`, which may have no ranks, or the same ones.
void move_to_free_place(settings& chosen) {
  const fs::path trace = chosen.folder;
  for (int group = io::second_group;; ++group) {
    if (const std::optional<int> rank = free_rank(chosen.folder, chosen.place)) {
      chosen.place.rank = *rank;
      return;
    }
    chosen.folder = trace / io::group_folder_name(group);
  }
}

/// If another process of the same run has its place, moves `chosen` to the next free rank, and returns true. Where a
/// world size leaves none free, marks the trace as incomplete and throws.
bool join_own_run(settings& chosen) {
  const std::vector<fs::path> folders = entries_of(chosen.folder);
  const auto rival = std::ranges::find_if(folders, [&](const fs::path& folder) {
    const std::optional<int> rank = io::rank_of_folder(folder.filename().string());
    return rank && (*rank == chosen.place.rank || is_from_another_run(folder, chosen.place)) && is_of_this_run(folder);
  });
  if (rival == folders.end()) return false;
  const std::optional<int> rank = free_rank(chosen.folder, chosen.place);
  if (!rank) {
    mark_unrecorded_process(AT_FDCWD, *rival);
    fail("trace", "another process of this run has {}. Give each a rank of its own, or use `kernelscope record`",
         printable(rival->string()));
  }
  chosen.stated[io::trace_metadata::wanted_rank] = std::to_string(chosen.place.rank);
  chosen.place.rank = *rank;
  return true;
}

}  // namespace

bool is_in_use(int parent, const std::string& folder) {
  const int descriptor = openat(parent, folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return false;
  const bool in_use = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return in_use;
}

void mark_unrecorded_process(int parent, const std::string& folder) {
  const fs::path path = fs::path(folder) / io::unrecorded_process_file;
  const int file = openat(parent, path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file >= 0) close(file);
}

void refuse_taken_rank(const std::string& folder) {
  refuse_if_in_use(folder);
  refuse_earlier_trace(folder);
}

std::string remove_earlier_trace(const settings& chosen) {
  const fs::path own = fs::path(chosen.folder) / io::rank_folder_name(chosen.place.rank);
  std::string time = time_of_last_file(own);
  remove_rank_folder(own);
  for (const fs::path& folder : entries_of(chosen.folder)) {
    const std::optional<int> rank = io::rank_of_folder(folder.filename().string());
    // A rank that this run has too replaces its own folder.
    if (!rank || *rank < chosen.place.world_size.value_or(chosen.place.rank + 1)) continue;
    if (is_from_another_run(folder, chosen.place) || moved_from(folder, chosen.place.rank)) remove_rank_folder(folder);
  }
  return time;
}

trace_lock::trace_lock(const std::string& trace) {
  std::error_code ignored;  // The rank's folder reports it.
  fs::create_directories(trace, ignored);
  descriptor_ = open(trace.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  // Where the file system has no locks, the loser of a race is refused, and says so.
  while (flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
}

trace_lock::~trace_lock() {
  // A child that was forked meanwhile would keep the lock.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

rank_claim::rank_claim(settings& chosen, bool is_of_whole_run) : records_(chosen.records_this_rank()) {
  // A launcher's ranks differ, so its many processes need not take turns.
  const bool may_move = chosen.is_shared || (is_of_whole_run && !chosen.place.world_size);
  if (records_ && may_move) lock_.emplace(chosen.folder);
  if (records_ && is_of_whole_run && !chosen.is_shared && join_own_run(chosen)) return;
  if (chosen.overwrite && chosen.chosen.level >= 1) {
    if (records_) refuse_if_in_use(fs::path(chosen.folder) / io::rank_folder_name(chosen.place.rank));
    const std::string replaced = remove_earlier_trace(chosen);
    if (!replaced.empty()) chosen.stated[io::trace_metadata::replaces] = replaced;
  }
  if (!records_) return;
  if (chosen.is_shared) move_to_free_place(chosen);
  if (!chosen.overwrite && holds_another_run(chosen.folder, chosen.place)) refuse_earlier_trace(chosen.folder);
}

}  // namespace kernelscope::recording
