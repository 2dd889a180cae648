#include "core/name_table.hpp"
#include "diff/match/guess_score.hpp"
#include "diff/match/stages.hpp"

namespace kernelscope::diagnose::match {
namespace {

using stretch = std::span<const std::size_t>;
using both_traits = std::array<std::vector<traits>, 2>;

/// A long gap is aligned this many of the run's entries at a time, which keeps the time linear.
constexpr std::size_t chunk = 32;
constexpr std::size_t most_surplus = 16;
/// Engines order the same few operations differently, so a partner may lie this far outside its gap.
constexpr std::size_t slack = 6;
/// Of equal partners, the one nearest to the last pair wins.
constexpr double skip_cost = 0.002;
/// Outside its gap, a partner needs a fitting shape and some other evidence. Without an order, the shape does.
constexpr double convincing_score = 1.1, fitting_score = 0.8;

/// The longest chain of linked entries of the run whose partners come in the same order.
indices anchors(const matching& state) {
  const auto partner_of = [&](std::size_t index) { return *state.partner(run_side, index); };
  indices chain, before(state.size(run_side));
  for (std::size_t index = 0; index < state.size(run_side); ++index) {
    if (!state.partner(run_side, index)) continue;
    const auto place = std::ranges::lower_bound(chain, partner_of(index), {}, partner_of);
    if (place != chain.begin()) before[index] = *(place - 1);
    if (place != chain.end() && partner_of(*place) == partner_of(index)) continue;
    (place == chain.end() ? chain.emplace_back() : *place) = index;
  }
  for (std::size_t length = chain.size(); length > 1; --length) chain[length - 2] = before[chain[length - 1]];
  return chain;
}

/// How many entries of the reference and of the run one step of an alignment takes.
struct move {
  std::size_t reference = 0, run = 0;
};

double score_of(const both_traits& known, stretch reference, stretch run) {
  if (reference.size() > 1) return guess_score(known[run_side][run[0]], known[reference_side], reference);
  if (run.size() > 1) return guess_score(known[reference_side][reference[0]], known[run_side], run);
  return guess_score(known[reference_side][reference[0]], known[run_side][run[0]]);
}

/// The best moves through both stretches, by dynamic programming.
std::vector<move> align(const both_traits& known, stretch reference, stretch run) {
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
          gain = score_of(known, reference.subspan(column, next.reference), run.subspan(row, next.run));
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

void add_guess(matching& state, stretch reference, stretch run, const char* reason) {
  // An earlier guess may have taken one as one of its steps.
  const auto are_free = [&](std::size_t which, stretch entries) {
    return !entries.empty() &&
           std::ranges::all_of(entries, [&](std::size_t index) { return state.is_free(which, index); });
  };
  if (!are_free(reference_side, reference) || !are_free(run_side, run)) return;
  state.add(
      {{indices(reference.begin(), reference.end()), indices(run.begin(), run.end())}, pair_method::order, reason});
}

void fill_gap(matching& state, const both_traits& known, stretch reference, stretch run) {
  while (!reference.empty() && !run.empty()) {
    state.report_progress("pairing by order", run[0], state.size(run_side));
    const std::size_t rows = std::min(run.size(), chunk);
    const std::size_t surplus = std::min(reference.size() / run.size() + 1, most_surplus);
    const std::size_t columns = std::min(reference.size(), chunk * surplus);
    const bool is_last = rows == run.size();
    move at;
    for (const move next : align(known, reference.first(columns), run.first(rows))) {
      // The end of a chunk is aligned without what follows it, so it is aligned again with the next.
      if (!is_last && at.run >= rows / 2) break;
      add_guess(state, reference.subspan(at.reference, next.reference), run.subspan(at.run, next.run),
                "they have the same place in the order");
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
void link_nearby(matching& state, const both_traits& known, const std::array<indices, 2>& open, bool ordered) {
  std::map<std::optional<std::int64_t>, indices> by_layer;
  for (const std::size_t index : open[reference_side]) by_layer[known[reference_side][index].layer].push_back(index);
  std::vector<std::tuple<double, std::size_t, std::size_t>> edges;
  std::size_t anchor = 0;
  for (std::size_t run = 0; run < state.size(run_side); ++run) {
    anchor = state.partner(run_side, run).value_or(anchor);
    if (!state.is_free(run_side, run) || !std::ranges::binary_search(open[run_side], run)) continue;
    stretch near = between(open[reference_side], anchor - std::min(anchor, slack), anchor + slack + 1);
    if (!ordered)
      near = open[reference_side].size() <= chunk ? open[reference_side] : by_layer[known[run_side][run].layer];
    for (const std::size_t reference : near.first(std::min(near.size(), 2 * chunk))) {
      const double score = guess_score(known[reference_side][reference], known[run_side][run]);
      if (score >= (ordered ? convincing_score : fitting_score)) edges.emplace_back(-score, run, reference);
    }
  }
  std::ranges::sort(edges);
  for (const auto& [score, run, reference] : edges) {
    add_guess(state, {&reference, 1}, {&run, 1},
              ordered ? "they are near each other in the order" : "nothing else fits");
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
  const both_traits known{traits_of(state, reference_side), traits_of(state, run_side)};
  const bool ordered = state.side(reference_side).set->ordered && state.side(run_side).set->ordered;
  if (ordered) {
    move last;
    const auto fill_up_to = [&](move next) {
      fill_gap(state, known, between(open[reference_side], last.reference, next.reference),
               between(open[run_side], last.run, next.run));
      last = next;
    };
    for (const std::size_t anchor : anchors(state)) fill_up_to({*state.partner(run_side, anchor), anchor});
    fill_up_to({state.size(reference_side), state.size(run_side)});
  }
  link_nearby(state, known, open, ordered);
}

}  // namespace kernelscope::diagnose::match
