#pragma once

#include <string>
#include <vector>

#include "diff/layout/steps.hpp"

namespace kernelscope::diagnose::match {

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
