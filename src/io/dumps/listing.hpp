#pragma once

#include <string>
#include <vector>

namespace kernelscope::io {

/// The paths below a folder, relative to it and in natural order, without hidden ones. Links are followed, and one that
/// leads nowhere is listed, so that opening it says so. `folder` ends with a slash.
std::vector<std::string> list_files(const std::string& folder);

bool is_folder(const std::string& path);

}  // namespace kernelscope::io
