#include <cmath>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/match/stages.hpp"

// One layer may be faulty, and a neighbour may be nearer there than the true partner. So roles are paired as a whole,
// on the evidence of all their layers.

namespace kernelscope::diagnose::match {
namespace {

/// The links that join the same two roles, with the same difference in layer numbers.
struct role_pair {
  std::vector<const link*> links;
  double evidence = 0;
  /// Whether it stands for its whole role. A name that serves several jobs has links at many differences.
  bool is_rule = false;
};

/// An exact match in one layer outweighs chance differences between noisy ones, and three noisy matches outweigh it.
double evidence_of(const link& joined) { return joined.match ? 1 - std::sqrt(joined.match->distance) : 0; }

/// Fused ones first, since a fused tensor passes for its first part with padding. Then the best supported.
std::vector<role_pair> role_pairs(const matching& state, const std::vector<link>& links) {
  std::map<std::tuple<std::size_t, std::int64_t, std::size_t, std::size_t>, std::size_t> numbers;
  std::map<std::pair<std::size_t, std::int64_t>, std::size_t> at_offset;
  indices in_role(state.side(run_side).roles.size());
  const auto role_and_offset = [&](const link& joined) {
    const entry& run = state.first_of(joined, run_side);
    return std::pair(run.role, state.first_of(joined, reference_side).layer - run.layer);
  };
  std::vector<double> best_evidence(state.size(reference_side));
  std::vector<role_pair> pairs;
  for (const link& joined : links) {
    if (joined.is_removed() || joined.method < pair_method::values || joined.method > pair_method::order) continue;
    const auto [role, offset] = role_and_offset(joined);
    const std::tuple key(role, offset, state.first_of(joined, reference_side).role, joined.entries[0].size());
    const auto [place, is_new] = numbers.try_emplace(key, pairs.size());
    role_pair& pair = is_new ? pairs.emplace_back() : pairs[place->second];
    pair.links.push_back(&joined);
    pair.evidence += evidence_of(joined);
    double& best = best_evidence[joined.first(reference_side)];
    best = std::max(best, evidence_of(joined));
    ++at_offset[{role, offset}];
    ++in_role[role];
  }
  for (role_pair& pair : pairs) {
    const entry& reference = state.first_of(*pair.links[0], reference_side);
    const indices& layers = state.side(reference_side).roles[reference.role];
    const auto key = role_and_offset(*pair.links[0]);
    pair.is_rule = 3 * at_offset[key] >= 2 * in_role[key.first] && !state.side(run_side).counts_tensors(key.first);
    if (2 * pair.links.size() <= layers.size()) continue;
    // A layer where the run has this tensor under another name does not count against the role.
    for (const std::size_t index : layers) {
      const entry& tensor = state.at(reference_side, index);
      const auto run = state.side(run_side).find(key.first, tensor.layer - key.second, tensor.turn);
      if (!run || !state.is_open(run_side, *run)) pair.evidence += best_evidence[index];
    }
  }
  std::ranges::stable_sort(pairs, std::greater(),
                           [](const role_pair& pair) { return std::pair(pair.links[0]->is_fused(), pair.evidence); });
  return pairs;
}

/// What the `example` would join in the layer and step of `tensor`, if all of that is available or in the link `own`.
std::optional<members> predict(const matching& state, const link& example, const entry& tensor,
                               std::optional<std::size_t> own) {
  members entries;
  for (const std::size_t which : {reference_side, run_side}) {
    const tensor_index& side = state.side(which);
    for (const std::size_t member : example.entries[which]) {
      const entry& like = side.entries[member];
      const std::int64_t layer = like.layer + tensor.layer - state.first_of(example, run_side).layer;
      auto index = side.find(like.role, layer, tensor.turn);
      if (!index && !side.is_stepped && state.side(run_side).is_stepped) index = side.find(like.role, layer, 0);
      if (!index || !(state.is_available(which, *index) || (own && state.link_of(which, *index) == own))) return {};
      entries[which].push_back(*index);
    }
  }
  return entries;
}

void complete_role(matching& state, const role_pair& pair) {
  const link& example = *pair.links[0];
  const std::string reason = formatted("as for {} of this name", counted(std::ssize(pair.links), "other tensor"));
  for (const std::size_t index : state.side(run_side).roles[state.first_of(example, run_side).role]) {
    const auto own = state.link_of(run_side, index);
    const link* held = own ? &state.links()[*own] : nullptr;
    if (held && (!example.is_fused() || held->is_fused() || held->method < pair_method::values)) continue;
    const auto entries = predict(state, example, state.at(run_side, index), own);
    if (!entries) continue;
    if (own) state.remove(*own);
    state.add({*entries, std::max(example.method, pair_method::role), reason});
  }
}

/// A tensor that comes once may be one layer's on the other side. But of many layers, some are loosely like it anyway.
bool is_likeness_by_chance(const matching& state, const role_pair& pair) {
  const link& only = *pair.links[0];
  const auto layers = [&](std::size_t which) {
    return state.side(which).roles[state.first_of(only, which).role].size();
  };
  return pair.links.size() == 1 && only.match && only.match->distance > close_distance &&
         (layers(reference_side) == 1) != (layers(run_side) == 1);
}

}  // namespace

void link_by_role(matching& state, std::vector<link> candidates) {
  const auto is_taken = [&](const link& one) {
    return !state.is_open(reference_side, one.first(reference_side)) || !state.is_open(run_side, one.first(run_side));
  };
  // What is left after the first round is weighed anew, without the layers that other roles have taken.
  for (const bool is_first_round : {true, false}) {
    std::erase_if(candidates, is_taken);
    for (const role_pair& pair : role_pairs(state, candidates)) {
      const auto left = std::ranges::count_if(pair.links, [&](const link* one) { return !is_taken(*one); });
      if (is_likeness_by_chance(state, pair)) continue;
      if (left == 0 || (is_first_round && (left == 1 || 2 * left <= std::ssize(pair.links)))) continue;
      for (const link* joined : pair.links) {
        if (!is_taken(*joined)) state.add(*joined);
      }
      if (pair.is_rule) complete_role(state, pair);
    }
  }
}

void complete_roles(matching& state) {
  if (!state.has_free(run_side) && !state.has_free(reference_side)) return;
  const std::vector<link> known = state.links();
  for (const role_pair& pair : role_pairs(state, known)) {
    if (pair.is_rule) complete_role(state, pair);
  }
}

}  // namespace kernelscope::diagnose::match
