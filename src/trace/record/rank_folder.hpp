#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trace/record/settings.hpp"

namespace kernelscope::recording {

/// This process's folder in a trace. It and its files appear under their names only when they are whole.
class rank_folder {
 public:
  /// Makes the folder with `first_file` as file 0. Throws if it cannot, or if that would overwrite or join another
  /// run's trace without leave.
  rank_folder(const settings& chosen, std::string_view first_file);
  ~rank_folder();
  rank_folder(const rank_folder&) = delete;
  rank_folder& operator=(const rank_folder&) = delete;

  const std::string& path() const { return path_; }

  /// Leaves nothing behind if it throws.
  void write(std::int64_t number, const std::vector<std::string_view>& pieces) const;
  void remove(std::int64_t number) const;

  /// Lets a later run overwrite the folder.
  void unlock() const;

 private:
  std::string path_;
  /// Files are made through this, so the program may change its working directory. It also holds the lock.
  int descriptor_ = -1;
};

/// For the processes of one `kernelscope record`, which may have no ranks, or the same ones. Moves `chosen` to a rank
/// and a folder that are free, and keeps the others from looking until it is destroyed.
class free_place {
 public:
  explicit free_place(settings& chosen);
  ~free_place();
  free_place(const free_place&) = delete;
  free_place& operator=(const free_place&) = delete;

 private:
  int descriptor_ = -1;
};

/// For `settings::overwrite`: deletes this rank's earlier folder, and those of ranks that this run does not have.
/// Returns the time that the last file of its own folder stated; empty if there was none.
std::string remove_earlier_trace(const settings& chosen);

}  // namespace kernelscope::recording
