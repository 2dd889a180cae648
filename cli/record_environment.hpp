#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace kernelscope::cli {

struct record_choices {
  std::string folder;
  std::optional<std::string> names, steps;
  bool overwrite = false, ops = false;
};

/// A temporary folder, where the captures leave what the user must hear.
class notes_folder {
 public:
  notes_folder();
  ~notes_folder();
  notes_folder(const notes_folder&) = delete;
  notes_folder& operator=(const notes_folder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path file() const { return path_ / "notes"; }
  /// Each line once, however many processes wrote it.
  std::vector<std::string> lines() const;

 private:
  std::filesystem::path path_;
};

/// Sets the variables that make a program which this process starts load the captures and record into the folder.
void set_record_environment(const record_choices& chosen, const notes_folder& notes);

}  // namespace kernelscope::cli
