#pragma once

#include <string_view>

// Parts of a path, as views of it. <filesystem> would allocate for each, 100,000 times over.

namespace kernelscope::io {

inline std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

/// With its last slash; empty for a bare name.
inline std::string_view folder_of(std::string_view path) { return path.substr(0, path.rfind('/') + 1); }

/// With its dot; empty if there is none. In "layer.3" the 3 is part of the name.
inline std::string_view extension_of(std::string_view path) {
  const std::string_view name = file_name(path);
  const std::size_t dot = name.rfind('.');
  if (dot == 0 || dot == std::string_view::npos) return {};
  return name.find_first_not_of("0123456789", dot + 1) == std::string_view::npos ? "" : name.substr(dot);
}

inline std::string_view without_extension(std::string_view path) {
  return path.substr(0, path.size() - extension_of(path).size());
}

}  // namespace kernelscope::io
