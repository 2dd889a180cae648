#pragma once

#include <string>
#include <vector>

#include "diff/match/matching.hpp"

namespace kernelscope::diagnose::match {

/// What becomes one pair: a link, or one part, step or rank of it.
struct unit {
  piece reference, run;
  const link* origin = nullptr;
  /// How it was cut from the link's tensors.
  std::string layout;
  bool guessed = false;
  /// Why the link's tensors could not be cut, if they could not.
  std::string misfit;
  /// Ranks that hold the reference's tensor and, though the run is spread the same way, not the run's.
  std::vector<int> lacking_ranks;

  /// Equal for units that should have one layout.
  std::string role() const;
  void add_layout(const std::string& text);
};

/// Cuts fused tensors into parts, and whole passes into steps. Sides that are spread over ranks in the same way are
/// compared rank by rank.
std::vector<unit> cut_into_units(matching& state);

}  // namespace kernelscope::diagnose::match
