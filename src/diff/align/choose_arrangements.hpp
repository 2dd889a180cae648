#pragma once

#include <memory>
#include <vector>

#include "diff/align/units.hpp"

namespace kernelscope::diagnose::match {

struct chosen_arrangement {
  /// Null if the shapes cannot be reconciled.
  std::shared_ptr<const arrangement> chosen;
  /// Neither values nor shapes decided it, but the layout of its role.
  bool by_role = false;
  bool guessed = false;
  /// The copies add up to the reference, where every other layer has replicas.
  bool unreduced = false;
  /// The copies are replicas, where every other layer has partial sums.
  bool reduced_early = false;
};

/// The arrangement of each unit. It reads values only where the shapes leave a choice, or suggest padding.
std::vector<chosen_arrangement> choose_arrangements(matching& state, const std::vector<unit>& units);

/// Undoes an order of channels that a role has in most layers, in all of them. The units are in execution order.
void adopt_conventions(matching& state, const std::vector<unit>& units, std::vector<chosen_arrangement>& chosen);

}  // namespace kernelscope::diagnose::match
