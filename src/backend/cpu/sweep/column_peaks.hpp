#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <vector>

#include "backend/cpu/sweep/plain_rows.hpp"
#include "backend/cpu/sweep/vectorised.hpp"
#include "backend/sweep/peak_grid.hpp"

namespace kernelscope::cpu {

/// The first of the worst elements in each column, over some rows of one band.
class column_peaks {
 public:
  explicit column_peaks(std::int64_t columns)
      : columns_(columns), badness_(round_up(columns, lane_count), none), rows_(badness_.size()) {}

  strip_peaks from_column(int column, std::int64_t top) {
    return {badness_.data() + column, rows_.data() + column, top};
  }

  /// `top` is the first of the rows. It returns the strip's largest badness.
  float add(const strip& elements, std::int64_t top) {
    float* const badness = badness_.data() + elements.column;
    std::int32_t* const rows = rows_.data() + elements.column;
    // Floats that are not negative are in the order of their bits, and a compiler may reorder a maximum of integers.
    std::int32_t worst = 0;
    vectorised([&elements, &worst, badness, rows, row = static_cast<std::int32_t>(elements.row - top)] {
      const int count = elements.count;
      std::int32_t worst_bits = 0;
      KS_INDEPENDENT_ITERATIONS
      for (int i = 0; i < count; ++i) {
        const float own = elements.at(i).badness(), so_far = badness[i];
        rows[i] = sweep::larger(rows[i], own > so_far ? row : 0);
        badness[i] = sweep::larger(own, so_far);
        worst_bits = sweep::larger(worst_bits, std::bit_cast<std::int32_t>(own));
      }
      worst = worst_bits;
    });
    return std::bit_cast<float>(worst);
  }

  /// Moves them to the cells, which other tasks may share.
  void flush(const sweep::peak_grid& grid, std::int64_t top, std::vector<std::uint64_t>& keys) {
    const std::int64_t columns = columns_, start = top * columns;
    for (std::int64_t column = 0; column < columns;) {
      const sweep::peak_grid::cell cell = grid.cell_at(start + column);
      std::uint64_t best = 0;
      for (const std::int64_t end = std::min(columns, cell.end_in_line - start); column < end; ++column) {
        if (badness_[column] == none) continue;
        best = std::max(best, cell.key_of(badness_[column], start + rows_[column] * columns + column));
      }
      const std::atomic_ref key(keys[cell.index]);
      std::uint64_t known = key.load(std::memory_order_relaxed);
      while (known < best && !key.compare_exchange_weak(known, best, std::memory_order_relaxed)) {
      }
    }
    std::ranges::fill(badness_, none);
    std::ranges::fill(rows_, 0);
  }

 private:
  static constexpr float none = -1;

  std::int64_t columns_;
  std::vector<float> badness_;
  std::vector<std::int32_t> rows_;
};

}  // namespace kernelscope::cpu
