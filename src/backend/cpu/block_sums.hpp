#pragma once

#include <cstdint>

#include "backend/error_statistics.hpp"

// The SIMD loops of `summarize` and `compare`, over one block of decoded values. A value that is not finite shows as a
// sum that is not finite, and then the other results mean nothing.

namespace kernelscope::cpu {

/// Block lengths are multiples of this, the most doubles that a vector of any target holds.
inline constexpr std::int64_t block_granule = 32;

struct summary_block {
  moments spread;
  double sum, sum_of_squares, min, max;
  std::int64_t zero_count;
};

summary_block summarize_block(const double* values, std::int64_t count);

struct comparison_block {
  error_sums sums;
  double absolute, relative, ulp;
  /// Whether every element matches by a margin.
  bool surely_matches;
};

/// Leaves each element's relative and ULP error in the last two arrays.
comparison_block compare_block(const double* reference, const double* run, std::int64_t count, const match_rule& rule,
                               double* relative, double* ulp);

}  // namespace kernelscope::cpu
