#pragma once

#include <cstdint>
#include <vector>

#include "kernelscope/kernel/integer.hpp"

// Ways to name a part of a tensor.

namespace kernelscope::sweep {

/// One way to cut a tensor into slices: along an axis, or into its rows.
struct slicing {
  /// `no_axis` for rows that span several axes.
  int axis = 0;
  std::int64_t length = 1, inner = 1;

  static constexpr int no_axis = -1;
  static slicing into_columns(std::int64_t columns) { return {no_axis, columns, 1}; }

  KS_HOST_DEVICE std::int64_t slice_of(std::int64_t flat) const { return flat / inner % length; }
  /// The flat index of a slice's element `i`.
  KS_HOST_DEVICE std::int64_t flat_of(std::int64_t slice, std::int64_t i) const {
    return (i / inner * length + slice) * inner + i % inner;
  }
  /// Whether each of its slices is made of whole slices of another cut.
  bool follows_from(const slicing& finer) const {
    return inner % finer.inner == 0 && finer.length * finer.inner % (length * inner) == 0;
  }
};

/// The sum over some elements, and over those in each slice of each cut.
template <class Sum>
struct tally {
  Sum all{};
  std::vector<std::vector<Sum>> slices;
};

/// The sums for a cut that follows from a finer one.
template <class Sum>
std::vector<Sum> join_slices(const std::vector<Sum>& sums, const slicing& finer, const slicing& cut) {
  std::vector<Sum> joined(cut.length);
  const std::int64_t together = cut.inner / finer.inner;
  for (std::int64_t i = 0; i < finer.length;) {
    for (Sum& slice : joined) {
      for (const std::int64_t end = i + together; i < end; ++i) slice += sums[i];
    }
  }
  return joined;
}

/// A part of a tensor: the elements of a flat range that lie in a chosen slice of every side. By default, all of it.
struct box {
  struct side {
    slicing cut;
    std::vector<bool> chosen;
  };
  std::vector<side> sides;
  std::int64_t first = 0, end = INT64_MAX;

  bool holds(std::int64_t flat) const;
  /// Adds a side, in place of any along the same axis. A side that lacks no slice is dropped.
  void set(side limit);
};

/// The elements that a sweep takes in: those within a box that lie in none of the parts, or with `in_parts` in any.
struct selection {
  static constexpr int most_parts = 4;

  box within{};
  std::vector<box> parts{};
  bool in_parts = false;
  /// Rows in which no element's badness is above this are left out, and are not read.
  float above = -1;
};

/// Blocks of a matrix, numbered row by row. Those at its edges may be short.
struct block_grid {
  std::int64_t height = 0, width = 0, rows = 1, columns = 1;

  KS_HOST_DEVICE std::int64_t across() const { return ceil_div(width, columns); }
  KS_HOST_DEVICE std::int64_t count() const { return ceil_div(height, rows) * across(); }
};

}  // namespace kernelscope::sweep
