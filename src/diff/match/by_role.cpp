#include <algorithm>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/match/stages.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// A member of a link, relative to the link's first entry in the run.
struct place {
  std::size_t which = 0, role = 0;
  std::int64_t layers_on = 0;

  auto operator<=>(const place&) const = default;
};

using link_pattern = std::vector<place>;

link_pattern pattern_of(const matching& state, const link& joined) {
  const std::int64_t layer = state.at(run_side, joined.entries[run_side][0]).layer;
  link_pattern pattern;
  for (const std::size_t which : {reference_side, run_side}) {
    for (const std::size_t index : joined.entries[which]) {
      pattern.push_back({which, state.at(which, index).role, state.at(which, index).layer - layer});
    }
  }
  return pattern;
}

/// Numbers in names such as "node_17" count tensors, not layers, and drift apart with each tensor that one side lacks.
bool counts_tensors(const tensor_index& side, const std::vector<std::size_t>& role) {
  return side.set->ordered && 2 * role.size() > side.entries.size();
}

/// The entries that the pattern predicts, if they are free or in the link `own`.
std::optional<members> predict(const matching& state, const link_pattern& pattern, const entry& tensor,
                               std::optional<std::size_t> own) {
  members entries;
  for (const auto& [which, role, layers_on] : pattern) {
    const tensor_index& side = state.side(which);
    auto index = side.find(role, tensor.layer + layers_on, tensor.turn);
    if (!index && !side.is_stepped && state.side(run_side).is_stepped) {
      index = side.find(role, tensor.layer + layers_on, 0);
    }
    if (!index || !(state.is_open(which, *index) || (own && state.link_of(which, *index) == own))) return std::nullopt;
    entries[which].push_back(*index);
  }
  return entries;
}

void complete_role(matching& state, const std::vector<std::size_t>& role) {
  std::map<link_pattern, std::int64_t> votes;
  std::int64_t total = 0;
  for (const std::size_t index : role) {
    const auto found = state.link_of(run_side, index);
    if (!found) continue;
    const link& joined = state.links()[*found];
    if (joined.method != pair_method::values || joined.entries[run_side][0] != index) continue;
    ++votes[pattern_of(state, joined)];
    ++total;
  }
  if (votes.empty()) return;
  // A fused tensor with only its first part right passes for a padded one, so those votes do not count against it.
  const auto weight = [](const auto& vote) { return std::pair(vote.first.size() > 2, vote.second); };
  const auto& [usual, support] = *std::ranges::max_element(votes, {}, weight);
  const bool fused = usual.size() > 2;
  if (3 * support < 2 * total && !fused) return;

  for (const std::size_t index : role) {
    const auto own = state.link_of(run_side, index);
    if (own) {
      const link& joined = state.links()[*own];
      if (joined.method < pair_method::values || joined.entries[run_side][0] != index) continue;
      const link_pattern pattern = pattern_of(state, joined);
      const bool is_part = pattern.size() == 2 && fused && std::ranges::count(usual, pattern[0]) > 0;
      // A faulty tensor may look like another one: an input that a kernel passed through unchanged.
      const bool is_stray = joined.method == pair_method::values && support + 1 == total && pattern != usual;
      if (!is_part && !is_stray) continue;
    } else if (!state.is_open(run_side, index)) {
      continue;
    }
    const auto entries = predict(state, usual, state.at(run_side, index), own);
    if (!entries) continue;
    if (own) state.remove(*own);
    state.add({*entries, pair_method::role, formatted("as for {} of this name", counted(support, "other tensor"))});
  }
}

}  // namespace

void link_by_role(matching& state) {
  const tensor_index& run = state.side(run_side);
  for (const std::vector<std::size_t>& role : run.roles) {
    if (role.size() > 1 && !counts_tensors(run, role)) complete_role(state, role);
  }
}

}  // namespace kernelscope::diagnose::match
