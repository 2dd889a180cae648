#pragma once

#include <cstdint>

#include "kernelscope/buffer.hpp"
#include "kernelscope/codec.hpp"
#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

// Operations that write a tensor, here and in fill.hpp and dequantize.hpp, take any strides and give the same codes on
// host and device. If a tensor is in device memory, the work is enqueued on the stream and can be captured in a graph.
// The call waits only if it needs a temporary copy: when device and ordinary host memory meet, or tensors overlap.

namespace kernelscope {

/// Copies between tensors of one shape, in any dtypes and any memory. Each value is rounded once, with ties to even.
void convert(const tensor_view& source, const tensor_view& destination, overflow rule, stream on = {});

inline void convert(const tensor_view& source, const tensor_view& destination, stream on = {}) {
  convert(source, destination, overflow::nonfinite, on);
}

/// Sums [splits, ...] over its first axis, in order, and rounds once into [...]. The sum is kept in f32; in f64 for
/// f64 parts, and exactly for integers of up to 32 bits.
void merge_split_k(const tensor_view& parts, const tensor_view& destination, stream on = {});

/// One sequence of a paged cache [pages, slots, ...] as [tokens, ...], in the cache's kind of memory. `block_table`
/// lists the sequence's pages; entries past those that `tokens` needs are not read. Waits for the stream.
buffer gather_pages(const tensor_view& cache, const tensor_view& block_table, std::int64_t tokens, stream on = {});

}  // namespace kernelscope
