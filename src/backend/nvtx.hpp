#pragma once

#include <cstdint>

// NVTX ranges, which cost next to nothing unless a tool listens. In other builds than CUDA's they do nothing.

namespace kernelscope::gpu {

/// For ranges that nest on one thread. Only these can select kernels by their path in ncu.
void push_range(const char* name);
void pop_range();

/// For ranges that may overlap.
std::uint64_t start_range(const char* name);
void end_range(std::uint64_t range);

}  // namespace kernelscope::gpu
