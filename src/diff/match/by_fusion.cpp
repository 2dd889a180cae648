#include "diff/match/stages.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// Parts need not be neighbours: a trace by hooks has the activation between the gate and the up projection.
constexpr std::size_t nearby_parts = 8, parts_behind = 3, longest_scan = 64;
/// Later layers follow by role.
constexpr int fusions_per_role = 3, most_attempts = 2000;

/// A quick test, by widths or by sizes, that the parts add up to the whole when ranks are allowed for.
bool may_add_up(const matching& state, std::size_t which, const members& entries) {
  const entry& whole = state.at(which, entries[which][0]);
  const entry& first = state.at(1 - which, entries[1 - which][0]);
  for (const auto measure_of : {std::mem_fn(&entry::width), std::mem_fn(&entry::size)}) {
    std::int64_t others = -measure_of(first);
    for (const std::size_t part : entries[1 - which]) others += measure_of(state.at(1 - which, part));
    const std::int64_t whole_ranks = std::ssize(whole.copies), part_ranks = std::ssize(first.copies);
    if (measure_of(first) + others == measure_of(whole)) return true;
    for (std::int64_t repeats = 1; repeats <= std::max(whole_ranks, part_ranks); repeats *= 2) {
      const std::int64_t rest = whole_ranks >= part_ranks ? others * repeats : others / repeats;
      if ((measure_of(first) + rest) * part_ranks == measure_of(whole) * whole_ranks) return true;
    }
  }
  return false;
}

/// Open entries of the other side near `anchor`, or without an order, in the same layer.
indices candidates(const matching& state, std::size_t which, std::size_t index, std::size_t anchor) {
  const tensor_index& other = state.side(1 - which);
  const bool ordered = other.set->ordered && state.side(which).set->ordered;
  const std::size_t begin = anchor - std::min(anchor, parts_behind);
  indices found;
  for (std::size_t step = 0; step < longest_scan && found.size() < nearby_parts + (ordered ? 0 : parts_behind + 1);
       ++step) {
    const auto part =
        ordered ? begin + step : other.find(step, state.at(which, index).layer, state.at(which, index).turn);
    if (part && *part < other.entries.size() && state.is_open(1 - which, *part)) found.push_back(*part);
  }
  return found;
}

struct fused_match {
  members entries;
  sampled_distance worst;
  double score = 1;
};

std::optional<fused_match> try_parts(matching& state, const members& entries, bool may_be_faulty) {
  const tensor_group group = state.tensors(entries);
  const std::vector<fusion_cut> cuts = fusion_cuts(group.whole(), group.parts());
  if (cuts.empty()) return std::nullopt;
  const std::vector<layout_option> options = state.values().options(group, cuts);
  const auto best = std::ranges::min_element(options, {}, [](const auto& option) { return option.match.distance; });
  const fusion_cut& cut = cuts[static_cast<std::size_t>(best - options.begin())];
  if (cut.padded && !may_be_faulty) return std::nullopt;
  std::vector<sampled_distance> parts = state.values().of_parts(group, cut);
  std::ranges::sort(parts, std::greater(), &sampled_distance::distance);
  const sampled_distance& closest = parts.back();
  const bool all_close = parts[0].distance < (may_be_faulty ? related_distance : close_distance);
  if (!closest.telling || !(all_close || (may_be_faulty && closest.distance < close_distance))) return std::nullopt;
  // Samples cannot tell one unrelated part from another, so between those the nearest wins.
  // Padding counts as worse than a faulty part, which it would hide.
  double total = cut.padded ? 1.5 : 0;
  for (const sampled_distance& part : parts) total += part.agrees() ? part.distance : 1;
  return fused_match{entries, parts[0], total};
}

/// The same tensor of two layers is not two parts.
bool are_distinct(const tensor_index& side, const indices& parts) {
  return std::ranges::adjacent_find(parts, [&](std::size_t a, std::size_t b) {
           return b != a + 1 && side.entries[a].role == side.entries[b].role;
         }) == parts.end();
}

std::optional<fused_match> best_parts(matching& state, std::size_t which, std::size_t index, const indices& near,
                                      bool may_be_faulty) {
  std::optional<fused_match> best;
  const auto attempt = [&](indices parts) {
    if (!are_distinct(state.side(1 - which), parts)) return;
    const members entries = which == run_side ? members{parts, {index}} : members{{{index}, parts}};
    if ((best && best->score < close_distance) || !may_add_up(state, which, entries)) return;
    auto found = try_parts(state, entries, may_be_faulty);
    if (found && (!best || found->score + 0.03 < best->score)) best = std::move(found);
  };
  for (std::size_t span = 1; span < near.size(); ++span) {
    for (std::size_t first = 0; first + span < near.size(); ++first) {
      attempt({near[first], near[first + span]});
      for (std::size_t middle = first + 1; middle < first + span; ++middle) {
        attempt({near[first], near[middle], near[first + span]});
      }
    }
  }
  return best;
}

/// A tensor that has a smaller partner may hold it as its first part, with the others taken for padding.
bool may_be_fused(const matching& state, std::size_t which, std::size_t index) {
  const auto joined = state.link_of(which, index);
  if (!joined) return state.is_open(which, index);
  const link& own = state.links()[*joined];
  if (which != run_side || own.method < pair_method::values || own.is_fused() || own.first(which) != index)
    return false;
  const entry &whole = state.at(which, index), &partner = state.first_of(own, reference_side);
  const std::int64_t ranks = std::ssize(whole.copies);
  return whole.width() * ranks > partner.width() || whole.size() * ranks > partner.size();
}

}  // namespace

void link_fused(matching& state, bool may_be_faulty) {
  for (const std::size_t which : {run_side, reference_side}) {
    if (!state.has_free(1 - which)) continue;
    std::vector<int> tries(state.side(which).roles.size());
    std::size_t anchor = 0;
    int attempts = 0;
    for (std::size_t index = 0; index < state.size(which) && attempts < most_attempts; ++index) {
      anchor = state.partner(which, index).value_or(anchor);
      if (!may_be_fused(state, which, index) || tries[state.at(which, index).role]++ >= fusions_per_role) continue;
      state.report_progress("pairing fused tensors", index, state.size(which));
      ++attempts;
      std::optional<link> earlier;
      if (const auto own = state.link_of(which, index)) earlier = state.remove(*own);
      if (const auto found = best_parts(state, which, index, candidates(state, which, index, anchor), may_be_faulty)) {
        const char* reason = found->worst.agrees() ? "the values agree" : "the values of a part agree";
        state.add({found->entries, pair_method::values, reason, found->worst});
        if (found->worst.agrees()) tries[state.at(which, index).role] = 0;
      } else if (earlier) {
        state.add(std::move(*earlier));
      }
    }
  }
}

}  // namespace kernelscope::diagnose::match
