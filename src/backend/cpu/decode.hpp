#pragma once

#include <cstdint>

#include "core/layout.hpp"

namespace kernelscope::cpu {

/// Decodes `count` elements of host memory from flat index `first`, with SIMD, on this thread. Ask for a few thousand
/// at a time, so that they stay in the L1 cache. The result is what `kernelscope::decode` gives, rounded for `float`.
void decode(const layout& source, std::int64_t first, std::int64_t count, float* out);
void decode(const layout& source, std::int64_t first, std::int64_t count, double* out);

/// Whether `float` holds every value of the dtype.
constexpr bool fits_float(dtype type) { return type == dtype::f32 || info(type).bits <= 16; }

}  // namespace kernelscope::cpu
