#pragma once

#include <cstdint>
#include <vector>

#include "kernelscope/summarize.hpp"

// Where a host tensor's values lie. Each function reads it once; `totals` is its summary.

namespace kernelscope {

/// Of the finite values. Bin i is [edges[i], edges[i + 1]), and the last includes its upper edge.
struct histogram {
  std::vector<double> edges;
  std::vector<std::int64_t> counts;
  /// Each bin is one whole number: its lower edge.
  bool by_value = false;
};

histogram histogram_of(const tensor_view& tensor, const summary& totals);

/// The tensor as a matrix whose columns are its last axis, in cells of equal size but for the last.
struct magnitude_map {
  std::int64_t rows = 0, columns = 0;
  /// Powers of two, so that a kernel's tiles fall on their borders.
  std::int64_t cell_rows = 1, cell_columns = 1;
  /// The largest magnitude in each cell; NaN if it holds one.
  std::vector<std::vector<double>> cells;
};

magnitude_map magnitudes_of(const tensor_view& tensor);

/// What converting the finite values to a narrow dtype would do.
struct headroom {
  dtype type = dtype::f16;
  /// The dtype's largest value over the tensor's largest magnitude.
  double factor = 0;
  std::int64_t overflow_count = 0;
  /// Not zero now, but zero afterwards.
  std::int64_t vanish_count = 0;
  /// Below the smallest normal number, where precision is lost, without vanishing.
  std::int64_t subnormal_count = 0;
  /// What would still vanish after scaling by `factor`.
  std::int64_t scaled_vanish_count = 0;
};

/// For f16, e4m3fn and e5m2.
std::vector<headroom> headroom_of(const tensor_view& tensor, const summary& totals);

}  // namespace kernelscope
