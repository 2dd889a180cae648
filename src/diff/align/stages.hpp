#pragma once

#include "diff/match/matching.hpp"

// The stages that turn links into pairs, in the order in which they run.

namespace kernelscope::diagnose::match {

/// A link's tensors or, for a link between trace points, those of one step.
struct linked_tensors {
  const link* origin = nullptr;
  /// Empty for the link's own, as recorded.
  tensor_group tensors;
  /// Which rows they are, if not the whole tensors as recorded.
  std::string rows;
};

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
  /// Whether the first axis is now that of chosen tokens.
  bool picks_rows = false;

  /// Equal for units that should have one layout.
  std::string role() const;
  bool has_values() const { return reference.source->has_values() && run.source->has_values(); }
};

inline void add_layout(std::string& layout, const std::string& text) {
  layout += (layout.empty() || text.empty() ? "" : ", ") + text;
}

/// Cuts fused tensors into parts, and whole passes into steps. Sides that are spread over ranks in the same way are
/// compared rank by rank.
std::vector<unit> cut_into_units(matching& state, std::vector<linked_tensors> linked);

struct chosen_arrangement {
  /// Null if the shapes cannot be reconciled.
  const arrangement* chosen = nullptr;
  /// The engine's convention for the role, if it has one.
  const channel_order* channels = nullptr;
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

/// Nothing for tensors that belong together and yet cannot be compared: a summary of a shard, or partial sums of which
/// only some were chosen for recording.
std::optional<tensor_pair> make_pair(const unit& one, const chosen_arrangement& settled, probe& values);

}  // namespace kernelscope::diagnose::match
