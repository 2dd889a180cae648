#pragma once

#include <cstdint>

#include "backend/elementwise_ops/conversion.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope::gpu {

/// Enqueues as much of a conversion as vector accesses can do, and returns how many leading elements that is.
/// They end on a whole byte.
std::int64_t convert_vectors(const layout& destination, const elementwise_ops::conversion& elements, stream on);

}  // namespace kernelscope::gpu
