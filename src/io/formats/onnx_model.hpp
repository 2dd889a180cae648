#pragma once

#include <set>
#include <string>

#include "io/source.hpp"

namespace kernelscope::io {

/// The files of external data that a model refers to, relative to it.
std::set<std::string> onnx_data_files(const source& model);

}  // namespace kernelscope::io
