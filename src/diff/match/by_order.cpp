#include <algorithm>
#include <span>

#include "core/name_table.hpp"
#include "diff/match/guess_score.hpp"
#include "diff/match/stages.hpp"

namespace kernelscope::diagnose::match {
namespace {

using stretch = std::span<const std::size_t>;

/// A long gap is aligned this many of the run's entries at a time, which keeps the time linear.
constexpr std::size_t chunk = 32;
constexpr std::size_t most_surplus = 16;
/// Engines order the same few operations differently, so a partner may lie this far outside its gap.
constexpr std::size_t slack = 6;
/// Of equal partners, the one nearest to the last pair wins.
constexpr double skip_cost = 0.002;

/// The longest chain of links that has one order on both sides, as (reference, run).
std::vector<std::pair<std::size_t, std::size_t>> anchors(const matching& state) {
  std::vector<std::pair<std::size_t, std::size_t>> all;
  for (std::size_t index = 0; index < state.size(run_side); ++index) {
    if (const auto partner = state.partner(run_side, index)) all.emplace_back(*partner, index);
  }
  indices tails;
  indices before(all.size());
  for (std::size_t index = 0; index < all.size(); ++index) {
    const auto place =
        std::ranges::lower_bound(tails, all[index].first, {}, [&](auto tail) { return all[tail].first; });
    before[index] = place == tails.begin() ? index : *(place - 1);
    if (place == tails.end()) {
      tails.push_back(index);
    } else if (all[*place].first != all[index].first) {
      *place = index;
    }
  }
  std::vector<std::pair<std::size_t, std::size_t>> chain(tails.size());
  for (std::size_t length = tails.size(), index = tails.empty() ? 0 : tails.back(); length-- > 0;
       index = before[index]) {
    chain[length] = all[index];
  }
  return chain;
}

/// How many entries of the reference and of the run one step of an alignment takes.
struct move {
  std::size_t reference = 0, run = 0;
};

/// The best moves through both stretches, by dynamic programming.
std::vector<move> align(const guess_score& suits, stretch reference, stretch run) {
  constexpr move moves[] = {{1, 1}, {2, 1}, {3, 1}, {1, 2}, {1, 3}, {1, 0}, {0, 1}};
  const std::size_t width = reference.size() + 1;
  std::vector<std::pair<double, move>> best(width * (run.size() + 1));
  for (std::size_t row = run.size(); row-- > 0;) {
    for (std::size_t column = reference.size(); column-- > 0;) {
      auto& cell = best[row * width + column];
      cell.first = -1;
      for (const move next : moves) {
        if (column + next.reference > reference.size() || row + next.run > run.size()) continue;
        double gain = -skip_cost;
        if (next.reference > 0 && next.run > 0) {
          gain = next.reference > 1 ? suits.of_parts(run_side, run[row], &reference[column], next.reference)
                 : next.run > 1     ? suits.of_parts(reference_side, reference[column], &run[row], next.run)
                                    : suits.of(reference[column], run[row]);
          if (gain <= 0) continue;
        }
        gain += best[(row + next.run) * width + column + next.reference].first;
        if (gain > cell.first) cell = {gain, next};
      }
    }
  }
  std::vector<move> path;
  for (move at; at.run < run.size() && at.reference < reference.size();) {
    path.push_back(best[at.run * width + at.reference].second);
    at = {at.reference + path.back().reference, at.run + path.back().run};
  }
  return path;
}

void add_guess(matching& state, members entries, const char* reason) {
  for (const std::size_t which : {reference_side, run_side}) {
    // An earlier guess may have taken it as one of its steps.
    if (!std::ranges::all_of(entries[which], [&](std::size_t index) { return state.is_free(which, index); })) return;
  }
  state.add({std::move(entries), pair_method::order, reason});
}

void fill_gap(matching& state, const guess_score& suits, stretch reference, stretch run) {
  while (!reference.empty() && !run.empty()) {
    state.report_progress("pairing by order", run[0], state.size(run_side));
    const std::size_t rows = std::min(run.size(), chunk);
    const std::size_t surplus = std::min(reference.size() / run.size() + 1, most_surplus);
    const std::size_t columns = std::min(reference.size(), chunk * surplus);
    const bool is_last = rows == run.size();
    move at;
    for (const move next : align(suits, reference.first(columns), run.first(rows))) {
      // The end of a chunk is aligned without what follows it, so it is aligned again with the next.
      if (!is_last && at.run >= rows / 2) break;
      const stretch from_reference = reference.subspan(at.reference, next.reference);
      const stretch from_run = run.subspan(at.run, next.run);
      if (next.reference > 0 && next.run > 0) {
        add_guess(state,
                  {indices(from_reference.begin(), from_reference.end()), indices(from_run.begin(), from_run.end())},
                  "they have the same place in the order");
      }
      at = {at.reference + next.reference, at.run + next.run};
    }
    reference = reference.subspan(at.reference);
    run = run.subspan(at.run);
  }
}

stretch between(const indices& sorted, std::size_t begin, std::size_t end) {
  return {std::ranges::lower_bound(sorted, begin), std::ranges::lower_bound(sorted, std::max(begin, end))};
}

/// Pairs the best suited first, among those that are near each other: in the order, or else in the same layer.
void link_nearby(matching& state, const guess_score& suits, const std::array<indices, 2>& open, bool ordered) {
  std::map<std::int64_t, indices> by_layer;
  for (const std::size_t index : open[reference_side]) {
    if (!ordered) by_layer[state.at(reference_side, index).layer].push_back(index);
  }
  std::vector<std::tuple<double, std::size_t, std::size_t>> edges;
  std::size_t anchor = 0;
  for (std::size_t run = 0; run < state.size(run_side); ++run) {
    anchor = state.partner(run_side, run).value_or(anchor);
    if (!state.is_free(run_side, run) || !std::ranges::binary_search(open[run_side], run)) continue;
    stretch near = between(open[reference_side], anchor - std::min(anchor, slack), anchor + slack + 1);
    if (!ordered) {
      const bool few = open[reference_side].size() <= chunk;
      near = few ? open[reference_side] : by_layer[state.at(run_side, run).layer + suits.layer_offset()];
    }
    for (const std::size_t reference : near.first(std::min(near.size(), 2 * chunk))) {
      const double score = suits.of(reference, run);
      if (score >= (ordered ? guess_score::convincing : 0.8)) edges.emplace_back(-score, run, reference);
    }
  }
  std::ranges::sort(edges);
  for (const auto& [score, run, reference] : edges) {
    add_guess(state, {{{reference}, {run}}}, ordered ? "they are near each other in the order" : "nothing else fits");
  }
}

/// Without those whose name the other side has too. They are steps or repeats that it did not record.
indices without_namesakes(const matching& state, std::size_t which) {
  name_table stems;
  indices open = state.open_entries(which);
  if (open.empty()) return open;
  for (const entry& tensor : state.side(1 - which).entries) stems.add(tensor.stem);
  std::erase_if(open, [&](std::size_t index) { return stems.find(state.at(which, index).stem).has_value(); });
  return open;
}

}  // namespace

void link_by_order(matching& state) {
  const std::array open{without_namesakes(state, reference_side), without_namesakes(state, run_side)};
  if (open[reference_side].empty() || open[run_side].empty()) return;
  const guess_score suits(state);
  const bool ordered = state.side(reference_side).set->ordered && state.side(run_side).set->ordered;
  if (ordered) {
    auto chain = anchors(state);
    chain.emplace_back(state.size(reference_side), state.size(run_side));
    std::pair<std::size_t, std::size_t> last;
    for (const auto& next : chain) {
      fill_gap(state, suits, between(open[reference_side], last.first, next.first),
               between(open[run_side], last.second, next.second));
      last = next;
    }
  }
  link_nearby(state, suits, open, ordered);
}

}  // namespace kernelscope::diagnose::match
