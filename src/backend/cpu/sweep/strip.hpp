#pragma once

#include <functional>

#include "backend/sweep/selector.hpp"

namespace kernelscope::cpu {

/// A strip and the sums for its columns fit in the L1 cache together. The widest vector holds `lane_count` floats.
inline constexpr int strip_length = 256, lane_count = 16;

/// Consecutive elements of a row, with an array for each field so that loops run on vectors. The arrays are filled up
/// to `padded`, with elements that are outside.
struct strip {
  alignas(64) float x[strip_length], y[strip_length], differences[strip_length];
  alignas(64) float weights[strip_length], errors[strip_length];
  alignas(64) sweep::role roles[strip_length];
  std::int64_t row = 0, first = 0;
  int column = 0, count = 0, padded = 0;
  float inverse_scale = 1;

  /// Makes it the strip that starts here, with nothing read yet.
  void move_to(const sweep::weighed_pair& pair, std::int64_t new_row, int new_column);
  /// Fills in the values, the differences and the roles.
  void read(const sweep::weighed_pair& pair);
  /// Fills in the rest, once the row's scale is known.
  void weigh(const sweep::weighed_pair& pair);

  sweep::element at(int i) const { return {first + i, x[i], y[i], weights[i], errors[i], inverse_scale, roles[i]}; }
};

/// So many rows go through the columns of a strip together, while the sums for those columns are in the L1 cache.
inline constexpr int rows_together = 8;

struct row_range {
  std::int64_t begin = 0, end = 0;
};

/// Asks for the memory of the strip that comes `rows_together` rows after this one. The processor does not foresee it.
void prefetch_later_strip(const sweep::weighed_pair& pair, std::int64_t first);

/// Without values, all that is selected is an ordinary zero.
enum class strip_content { weighed_values, none };

/// Visits the strips that have any selected element. The others in them are outside.
void visit_strips(const sweep::weighed_pair& pair, const sweep::selector& among, row_range rows,
                  const std::function<void(const strip&)>& visit,
                  strip_content content = strip_content::weighed_values);

/// Shares out the rows that a selection may reach, by sizes alone. Each task has `sum_count` sums to clear and merge.
std::vector<row_range> tasks_for(const sweep::weighed_pair& pair, const sweep::selector& among, std::int64_t sum_count);

}  // namespace kernelscope::cpu
