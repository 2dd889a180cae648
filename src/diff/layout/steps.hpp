#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "diff/layout/ranks.hpp"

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

}  // namespace kernelscope::diagnose::match
