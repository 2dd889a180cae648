#pragma once

#include <cstdint>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

/// Throws unless a tensor of one axis holds integers in [0, limit), so that a kernel may follow them unchecked.
/// `role` is what the caller calls the tensor. Waits for the stream.
void check_indices(const char* operation, const char* role, const tensor_view& indices, std::int64_t limit, stream on);

}  // namespace kernelscope
