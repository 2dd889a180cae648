#pragma once

#include "io/source.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::io {

/// Chooses the reader by content. A lone, unnamed tensor keeps an empty name. Throws `no_tensors` in place of
/// returning an empty set, except for a part of a split GGUF model.
tensor_set read_file(const source_ptr& file, const load_options& options);

}  // namespace kernelscope::io
