#pragma once

#include "backend/cpu/sweep/strip.hpp"
#include "backend/sweep/sums.hpp"

// The sums of the first sweep for any strip, on vectors of doubles.

namespace kernelscope::cpu {

/// As `add` of both does for each element. The strip need not be weighed.
void add_values(const strip& elements, sweep::row_sums& row, sweep::value_sums& values);

/// The moments of each column of a strip, over many rows.
struct column_moments {
  /// The widest vector holds a group. With an array for each product, their addresses would clash in the L1 cache.
  static constexpr int group = lane_count / 2, product_count = 6;

  alignas(64) double products[strip_length / group][product_count][group] = {};
  alignas(64) std::int32_t counts[strip_length] = {};

  sweep::moments at(int column) const {
    const auto& own = products[column / group];
    const int i = column % group;
    return {static_cast<double>(counts[column]), own[0][i], own[1][i], own[2][i], own[3][i], own[4][i], own[5][i]};
  }
};

/// Of the ordinary elements. It also adds each to its column.
sweep::moments add_moments(const strip& elements, column_moments& columns);

}  // namespace kernelscope::cpu
