#pragma once

#include <sys/stat.h>

#include <atomic>
#include <string>

namespace kernelscope::io {

/// A file as it was when it was opened. A mapping shows every later change, so what is read from one counts only if
/// the file is still the same afterwards.
struct opened_file {
  /// As the user wrote it, and in a form that outlasts a change of the working folder.
  std::string path, absolute_path;
  struct stat status{};
  /// How many `change_watch`es will check it.
  std::atomic<int> watchers = 0;
  /// Set once a mapping of it has lost pages. That mapping holds zeros from then on.
  std::atomic<bool> lost_pages = false;

  bool is_as(const struct stat& now) const {
    return now.st_size == status.st_size && now.st_mtim.tv_sec == status.st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == status.st_mtim.tv_nsec;
  }

  /// A file that was deleted or replaced has not changed: its mappings keep the old one alive.
  bool has_changed() const {
    if (lost_pages) return true;
    struct stat now{};
    if (::stat(absolute_path.c_str(), &now) != 0) return false;
    return now.st_dev == status.st_dev && now.st_ino == status.st_ino && !is_as(now);
  }
};

inline constexpr char file_has_changed[] = "the file has changed since it was opened; is a program still writing it?";

}  // namespace kernelscope::io
