#pragma once

#include <string>

#include "kernelscope/load.hpp"

namespace kernelscope::io {

/// The tensors of all files in and below a folder. Unlike a reader's, its refusals name the file or the folder.
tensor_set load_folder(const std::string& path, const load_options& options);

}  // namespace kernelscope::io
