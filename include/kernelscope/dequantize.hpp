#pragma once

#include <cstdint>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

enum class scale_layout : std::uint8_t {
  /// One axis for each of the values', whose length is the number of blocks along it.
  plain,
  /// For a matrix: contiguous tiles of 128 x 4 scales, padded and interleaved as cuBLAS and CUTLASS read them.
  tiled,
};

/// An element stands for `(value - zero point) * scale * global_scale`.
struct block_scaled {
  tensor_view values{};
  tensor_view scales{};
  /// The elements that share a scale, along the last axes: {32} for MX formats, {16} for NVFP4, {128, 128} for tiles.
  dims block{};
  double global_scale = 1;
  scale_layout layout = scale_layout::plain;
  /// Optional. Shaped like `scales`.
  tensor_view zero_points{};
};

/// The destination has the values' shape. Each product is formed in f64.
void dequantize(const block_scaled& source, const tensor_view& destination, stream on = {});

/// How a linear layer of K inputs, N outputs and G groups is packed, eight values to a 32-bit word.
enum class int4_packing : std::uint8_t {
  awq_gemm,  ///< qweight [K, N/8] and qzeros [G, N/8], interleaved within a word; scales [G, N].
  awq_gemv,  ///< qweight [N, K/8], qzeros [N, W] and scales [N, 8W], where W is `awq_zeros_width`.
  gptq,      ///< qweight [K/8, N], qzeros [G, N/8] and scales [G, N]. A zero point is stored less one, and 0 as 15.
  gptq_v2,   ///< As `gptq`, with zero points stored as they are.
};

/// The tensors of a checkpoint, under their names there.
struct int4_weights {
  int4_packing packing = int4_packing::awq_gemm;
  tensor_view qweight{};
  tensor_view qzeros{};
  tensor_view scales{};
  /// -1 for one group of all inputs.
  std::int64_t group_size = 128;
  /// Optional: [K], the group of each input, for GPTQ's activation order. It is checked, so the call waits.
  tensor_view g_idx{};
};

/// The destination is [N, K] for every packing, as the weight of a PyTorch linear layer is.
void dequantize(const int4_weights& source, const tensor_view& destination, stream on = {});

/// The words in a row of `awq_gemv` zero points, padding included. Throws for a group size that AWQ does not support.
std::int64_t awq_zeros_width(std::int64_t inputs, std::int64_t group_size);

}  // namespace kernelscope
