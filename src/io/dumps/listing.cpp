#include "io/dumps/listing.hpp"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <set>
#include <system_error>

#include "io/limits.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

class lister {
 public:
  explicit lister(const std::string& root) : root_(root) {}

  std::vector<std::string> files;

  /// Real folders go first, so that a link such as "latest" cannot take the place of the folder that it points to.
  void list_all() {
    list("", 0);
    while (!linked_.empty()) {
      const auto link = linked_.extract(linked_.begin());
      list(link.value().first, link.value().second);
    }
  }

 private:
  void list(const std::string& folder, int depth) {
    if (depth > limits::nesting) refuse("folders nested deeper than the limit of {} levels", limits::nesting);
    const std::unique_ptr<DIR, int (*)(DIR*)> entries(::opendir((root_ + folder).c_str()), ::closedir);
    struct stat status{};
    if (!entries || ::fstat(::dirfd(entries.get()), &status) != 0) refuse_errno(folder);
    if (!seen_.emplace(status.st_dev, status.st_ino).second) return;
    while (true) {
      errno = 0;
      const dirent* const entry = ::readdir(entries.get());
      if (entry == nullptr && errno != 0) refuse_errno(folder);
      if (entry == nullptr) return;
      const std::string_view name = entry->d_name;
      if (!name.starts_with('.') && name != "__MACOSX") add(folder + entry->d_name, entry->d_type, depth);
    }
  }

  void add(const std::string& path, int type, int depth) {
    struct stat status{};
    if (type == DT_REG || ::stat((root_ + path).c_str(), &status) != 0 || S_ISREG(status.st_mode)) {
      files.push_back(path);
    } else if (S_ISDIR(status.st_mode) && type == DT_LNK) {
      linked_.emplace(path + "/", depth + 1);
    } else if (S_ISDIR(status.st_mode)) {
      list(path + "/", depth + 1);
    }
  }

  [[noreturn]] static void refuse_errno(const std::string& folder) {
    const std::string cause = std::generic_category().message(errno);
    refuse("cannot list {}: {}", folder.empty() ? "it" : quoted_excerpt(folder), cause);
  }

  const std::string& root_;
  std::set<std::pair<dev_t, ino_t>> seen_;
  std::set<std::pair<std::string, int>> linked_;
};

}  // namespace

std::vector<std::string> list_files(const std::string& folder) {
  lister all(folder);
  all.list_all();
  std::sort(all.files.begin(), all.files.end(), natural_less);
  return std::move(all.files);
}

bool is_folder(const std::string& path) {
  struct stat status{};
  return ::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode);
}

}  // namespace kernelscope::io
