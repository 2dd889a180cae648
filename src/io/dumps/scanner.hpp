#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

#include "io/path.hpp"

namespace kernelscope::io {

/// Takes a file's name apart from the front. A step that fails takes nothing.
class name_scanner {
 public:
  explicit name_scanner(std::string_view text) : rest_(text) {}

  std::string_view rest() const { return rest_; }

  bool accept(std::string_view prefix) {
    if (!rest_.starts_with(prefix)) return false;
    rest_.remove_prefix(prefix.size());
    return true;
  }

  /// The digits after `prefix`, if they fit an int.
  std::optional<int> number_after(std::string_view prefix) {
    if (!rest_.starts_with(prefix) || rest_.substr(prefix.size()).starts_with('-')) return {};
    int number = 0;
    const auto [end, problem] = std::from_chars(rest_.data() + prefix.size(), rest_.data() + rest_.size(), number);
    if (problem != std::errc()) return {};
    rest_.remove_prefix(end - rest_.data());
    return number;
  }

 private:
  std::string_view rest_;
};

/// The path of the folder that holds a file, without the last slash.
inline std::string_view parent_of(std::string_view path) {
  const std::string_view folder = folder_of(path);
  return folder.substr(0, folder.empty() ? 0 : folder.size() - 1);
}

}  // namespace kernelscope::io
