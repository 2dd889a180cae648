#pragma once

#include <optional>

#include "backend/cpu/sweep/strip_sums.hpp"

// The quick way through the first sweep, for plain rows: those whose elements are all ordinary, and of a size that
// lets floats hold their products. The elements are the same as ever, but the sums have only some seven digits.

namespace kernelscope::cpu {

/// Adds to `values` and gives the inverse of the row's scale, if the row is plain.
std::optional<float> scan_plain_row(const sweep::weighed_pair& pair, std::int64_t row, sweep::value_sums& values);

/// The strips that start at one column of some consecutive plain rows, once they are weighed.
struct plain_tile {
  alignas(64) float x[rows_together][strip_length], errors[rows_together][strip_length];
  alignas(64) float weights[rows_together][strip_length];
  row_range rows;
  int column = 0, count = 0;

  /// Of each strip.
  sweep::moments sums[rows_together];
  float badness[rows_together];

  sweep::moments moments_at(int strip, int i) const {
    const double weighted_x = x[strip][i], e = errors[strip][i], w = weights[strip][i], y = weighted_x + e;
    return {1, e * e, weighted_x * e, weighted_x * weighted_x, y * y, w * e, w * w};
  }
};

/// Fills in a tile that has its rows and its column.
void weigh_plain_tile(const sweep::weighed_pair& pair, plain_tile& tile);

/// For each column of a strip, the largest badness so far and the first row that has it, counted from `top`.
struct strip_peaks {
  float* badness;
  std::int32_t* rows;
  std::int64_t top;
};

/// The peaks must extend to a whole number of vectors. What it leaves past the last column means nothing.
void add_plain_tile(const plain_tile& tile, column_moments& columns, strip_peaks peaks);

/// What a level of SIMD provides for the functions above.
struct plain_loops {
  /// So many elements are added in floats before their sums go into doubles.
  static constexpr int scan_length = 1024;

  void (*scan)(const sweep::weighed_pair&, std::int64_t first, int count, sweep::row_sums&, sweep::value_sums&);
  void (*weigh)(const sweep::weighed_pair&, plain_tile&, int strip);
  void (*add)(const plain_tile&, column_moments&, strip_peaks);
};

}  // namespace kernelscope::cpu
