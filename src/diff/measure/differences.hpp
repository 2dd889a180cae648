#pragma once

#include <cstdint>

#include "diff/measure/rows.hpp"

namespace kernelscope::diagnose {

/// Whether two elements have the same value. NaN equals NaN, and 64-bit integers are not rounded.
bool same_value(const operands& pair, std::int64_t flat);

struct differences {
  std::int64_t count = 0;
  /// The flat index of the first.
  std::int64_t first = 0;
  /// The largest, among finite values.
  double largest = 0;
};

/// Counts the elements whose values are not the same, but for those that the pair excludes.
differences find_differences(const operands& pair);

}  // namespace kernelscope::diagnose
