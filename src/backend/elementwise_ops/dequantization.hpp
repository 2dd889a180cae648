#pragma once

#include <cstdint>

#include "backend/elementwise_ops/conversion.hpp"
#include "kernelscope/dequantize.hpp"

namespace kernelscope::elementwise_ops {

inline constexpr std::int64_t tile_rows = 128, tile_columns = 4;
inline constexpr std::int64_t values_per_word = 8;

struct block_product {
  layout values, scales, zero_points;
  std::int64_t shape[max_rank];
  std::int64_t block[max_rank];
  /// The number of blocks along each axis.
  std::int64_t blocks[max_rank];
  int rank;
  bool tiled;
  double global_scale;

  KS_HOST_DEVICE std::uint64_t code(dtype to, std::int64_t flat) const {
    const std::int64_t at = tiled ? within_tiles(block_of(flat)) : block_of(flat);
    const double zero = zero_points.size > 0 ? decode(zero_points.type, zero_points.code_at(at)) : 0;
    const double value = decode(values.type, values.code_at(flat));
    return encode_result(to, (value - zero) * decode(scales.type, scales.code_at(at)) * global_scale);
  }

 private:
  KS_HOST_DEVICE std::int64_t block_of(std::int64_t flat) const {
    std::int64_t index = 0, stride = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      index += flat % shape[axis] / block[axis] * stride;
      flat /= shape[axis];
      stride *= blocks[axis];
    }
    return index;
  }

  /// A tile holds rows r, r + 32, r + 64 and r + 96 side by side, for r from 0 to 31.
  KS_HOST_DEVICE std::int64_t within_tiles(std::int64_t index) const {
    const std::int64_t row = index / blocks[1], column = index % blocks[1];
    const std::int64_t tile = row / tile_rows * ((blocks[1] + tile_columns - 1) / tile_columns) + column / tile_columns;
    return tile * tile_rows * tile_columns + (row % 32 * 4 + row % tile_rows / 32) * tile_columns +
           column % tile_columns;
  }
};

struct int4_product {
  int4_packing packing;
  layout qweight, qzeros, scales, g_idx;
  std::int64_t outputs, inputs, group_size;

  KS_HOST_DEVICE std::uint64_t code(dtype to, std::int64_t flat) const {
    const std::int64_t n = flat / inputs, k = flat % inputs;
    const std::int64_t group = g_idx.size > 0 ? static_cast<std::int64_t>(g_idx.code_at(k)) : k / group_size;
    // In every packing a zero point's place among the nibbles is its scale's place among the scales.
    const std::int64_t at =
        packing == int4_packing::awq_gemv ? n * (scales.size / outputs) + group : group * outputs + n;
    const int zero = (nibble(qzeros, at) + (packing == int4_packing::gptq ? 1 : 0)) & 0xF;
    return encode_result(to, (nibble(qweight, weight_place(n, k)) - zero) * decode(scales.type, scales.code_at(at)));
  }

 private:
  KS_HOST_DEVICE std::int64_t weight_place(std::int64_t n, std::int64_t k) const {
    if (packing == int4_packing::awq_gemm) return k * outputs + n;
    if (packing == int4_packing::awq_gemv) return n * inputs + k;
    return (k / values_per_word * outputs + n) * values_per_word + k % values_per_word;
  }

  /// AWQ's GEMM words hold values 0, 2, 4, 6, 1, 3, 5, 7, from the low end.
  KS_HOST_DEVICE int nibble(const layout& words, std::int64_t place) const {
    const int value = static_cast<int>(place % values_per_word);
    const int position = packing == int4_packing::awq_gemm ? value / 2 + value % 2 * 4 : value;
    return static_cast<int>(words.code_at(place / values_per_word) >> (4 * position) & 0xF);
  }
};

}  // namespace kernelscope::elementwise_ops
