#pragma once

#include "kernelscope/load.hpp"

namespace kernelscope::io {

/// Gives each tensor of one trace file its attributes, and its own dtype and shape where the file holds a stand-in.
/// Refuses a later version of the format.
void describe_traced_tensors(tensor_set& file);

}  // namespace kernelscope::io
