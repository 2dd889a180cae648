#pragma once

#include <string_view>
#include <vector>

// The pieces of the short lists that users type: slices, ranks, globs.

namespace kernelscope {

/// At least one item, each without the spaces around it.
std::vector<std::string_view> split_list(std::string_view text, char separator);

}  // namespace kernelscope
