#pragma once

#include <cstdint>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

// A random element depends only on the seed and its row-major index, whatever the strides, memory or thread count.

namespace kernelscope {

void fill(const tensor_view& destination, double value, stream on = {});

/// The code that `compare` counts as never written.
void fill_poison(const tensor_view& destination, stream on = {});

/// From `low` to `high`, both included. In an integer dtype each whole number in that range is equally likely.
/// Throws if the dtype cannot reach the range.
void fill_uniform(const tensor_view& destination, double low, double high, std::uint64_t seed, stream on = {});

/// Values beyond the dtype's range become its largest.
void fill_normal(const tensor_view& destination, double mean, double stddev, std::uint64_t seed, stream on = {});

}  // namespace kernelscope
