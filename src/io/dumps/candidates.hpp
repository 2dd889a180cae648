#pragma once

#include <string>
#include <vector>

#include "io/omissions.hpp"

namespace kernelscope::io {

/// The files below a folder that may hold tensors, as `list_files` gives them. An index, a checkpoint's metadata and an
/// ONNX model stand for the files that they refer to. What was left over from another save goes into `left_out`.
std::vector<std::string> list_candidates(const std::string& root, omissions& left_out);

}  // namespace kernelscope::io
