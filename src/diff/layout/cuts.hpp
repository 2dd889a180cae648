#pragma once

#include "diff/layout/ranks.hpp"

// The ways to cut one tensor into the steps or the parts that the other side has.

namespace kernelscope::diagnose::match {

/// What one trace point recorded, step by step. Usually there is one.
using step_series = std::vector<piece>;

/// Which rows of one pass over a whole sequence belong to each step of the other side.
struct step_cut {
  int axis = 0;
  std::int64_t start = 0;
  /// Where each step ends, counted from `start`. Steps past the end of the pass are left out.
  std::shared_ptr<const std::vector<std::int64_t>> ends;
  /// Each step holds all rows so far, as a KV cache does.
  bool growing = false;

  std::size_t steps() const { return ends->size(); }
  std::pair<std::int64_t, std::int64_t> rows(std::size_t step) const;
  piece rows_of(const piece& pass, std::size_t step) const;
  /// Equal for the same cut in other layers.
  std::string key() const;
};

/// The cuts that the shapes allow, the most usual first. A lone step fits only as a single row.
std::vector<step_cut> step_cuts(const piece& pass, const step_series& steps);

/// Where each part lies in a fused tensor, or in each rank's copy of it.
struct fusion_cut {
  /// Counted from the end, so -1 is the last.
  int axis = -1;
  /// The axis holds this many groups, each with a stretch of every part: 1 for [q | k | v], the number of heads for
  /// parts interleaved by head, and the length of a part for parts interleaved by element.
  std::int64_t groups = 1;
  /// Within a group, for each part.
  std::vector<std::int64_t> begins, lengths;
  /// Whether something is left after the last part.
  bool padded = false;

  step_series part_of(const step_series& whole, std::size_t part) const;
  /// Equal for the same cut in other layers.
  std::string key() const;
  std::string describe(const step_series& whole, std::size_t part) const;
};

/// The cuts that the shapes allow, the most usual first.
std::vector<fusion_cut> fusion_cuts(const step_series& whole, const std::vector<step_series>& parts);

}  // namespace kernelscope::diagnose::match
