#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "trace/record/settings.hpp"

namespace kernelscope::recording {

/// The names of files that are not yet whole start with this.
inline constexpr char partial_name[] = ".partial";

[[noreturn]] void cannot(const char* action, const std::string& path, int code);

/// Returns an error number, or 0.
int write_at(int file, std::uint64_t offset, const std::vector<std::string_view>& pieces);

/// This process's folder in a trace. It and its files appear under their names only when they are whole.
class rank_folder {
 public:
  /// Makes the folder with `first_file` as file 0. Throws if it cannot, or if it is there already.
  rank_folder(const settings& chosen, std::string_view first_file);
  ~rank_folder();
  rank_folder(const rank_folder&) = delete;
  rank_folder& operator=(const rank_folder&) = delete;

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_; }

  /// Leaves nothing behind if it throws.
  void write(std::int64_t number, const std::vector<std::string_view>& pieces) const;
  /// Writes at the start of a hidden file, which may have more already, and gives it the number.
  void write_and_rename(const std::string& hidden, std::int64_t number,
                        const std::vector<std::string_view>& pieces) const;
  void remove(std::int64_t number) const;
  [[noreturn]] void cannot_write(const std::string& name, int code) const;

  /// Takes up room on the disk if it can, until `free_reserve`.
  void reserve(std::uint64_t bytes) const;
  void free_reserve() const;

  /// Lets a later run overwrite the folder.
  void unlock() const;

 private:
  std::string path_;
  /// Files are made through this, so the program may change its working directory. It also holds the lock.
  int descriptor_ = -1;
};

}  // namespace kernelscope::recording
