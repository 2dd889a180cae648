#pragma once

#include "check/session.hpp"

namespace kernelscope::checking {

/// Finds out from the typical case what the kernel's tensors are for. Throws an `outcome` if the reference refuses it.
void survey(session& known, const kernel_sizes& typical);

/// Values from all over a tensor, the same places for the same shape.
std::vector<double> spread_sample(const session& known, const tensor_view& values);

}  // namespace kernelscope::checking
