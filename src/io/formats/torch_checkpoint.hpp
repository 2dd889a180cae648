#pragma once

#include <set>
#include <string>
#include <string_view>

#include "io/source.hpp"

// PyTorch's distributed checkpoint is a folder. Its pickled metadata names the tensors, and says in which data file
// each chunk of them lies.

namespace kernelscope::io {

inline constexpr std::string_view checkpoint_metadata = ".metadata", checkpoint_data_extension = ".distcp";

/// The data files that the metadata refers to, relative to it.
std::set<std::string> checkpoint_data_files(const source& metadata);

}  // namespace kernelscope::io
