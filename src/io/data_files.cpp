#include "io/data_files.hpp"

#include <filesystem>

#include "io/path.hpp"

namespace kernelscope::io {
namespace {

/// Empty if the path leads nowhere.
std::string without_links(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::canonical(path, ignored).string();
}

/// `folder` ends with a slash. It is empty if it is not known.
bool is_inside(std::string_view path, std::string_view folder) { return !folder.empty() && path.starts_with(folder); }

source_ptr open_beside(const std::string& owner, const std::string& relative) {
  if (relative.starts_with('/') || (relative + '/').starts_with("../") || relative.find('\0') != std::string::npos) {
    refuse("it is outside the folder");
  }
  const std::string folder(folder_of(owner)), path = folder + relative, target = without_links(path);
  if (target.empty()) return open_file(path);
  // In Hugging Face's cache the owner and its data are both links into one other folder.
  const std::filesystem::path real_folder = std::filesystem::path(without_links(folder + '.')) / "";
  if (!is_inside(target, real_folder.native()) && !is_inside(target, folder_of(without_links(owner)))) {
    refuse("a link leads outside the folder");
  }
  // Opening a pipe would wait for a writer.
  if (std::error_code ignored; !std::filesystem::is_regular_file(target, ignored)) refuse("it is no ordinary file");
  return open_file(path);
}

}  // namespace

std::string normal_path(std::string_view path) { return std::filesystem::path(path).lexically_normal().string(); }

data_files::opened& data_files::open(std::string_view relative) {
  if (relative.empty()) refuse("damaged: its data file has no name");
  const std::string normal = normal_path(relative);
  if (const auto found = files_.find(normal); found != files_.end()) return found->second;
  source_ptr content = within("data file", relative, [&] { return open_beside(owner_, normal); });
  return files_[normal] = {std::move(content)};
}

void data_files::report_unread_bytes(tensor_set& set) {
  for (auto& [name, file] : files_) {
    report_unread(set, file.content->path(), file.read.unread_bytes(file.content->size()));
  }
}

}  // namespace kernelscope::io
