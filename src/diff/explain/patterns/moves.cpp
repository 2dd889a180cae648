#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

using move_sums = sweep::move_term::result;

/// For each move. The origins of all are fetched at once.
std::vector<move_sums> move_probes(const failed_pair& pair, const std::vector<sweep::element_move>& moves) {
  using state = sweep::origin_values::state;
  std::vector<move_sums> sums(moves.size(), move_sums::none());
  std::vector<std::pair<move_sums*, const element*>> moved;
  indices origins;
  for (std::size_t i = 0; i < moves.size(); ++i) {
    for (const element& each : pair.probes) {
      const std::int64_t origin = moves[i].from(each.flat).origin;
      if (origin == each.flat) sums[i] += sweep::move_term::of(each, {.is = state::same});
      if (origin < 0 || origin == each.flat) continue;
      moved.emplace_back(&sums[i], &each);
      origins.push_back(origin);
    }
  }
  const std::vector<element> from = pair.at(origins);
  for (std::size_t i = 0; i < from.size(); ++i) {
    *moved[i].first += sweep::move_term::of(*moved[i].second, {from[i].x, from[i].weight, state::moved});
  }
  return sums;
}

}  // namespace

std::optional<fitting_move> first_fitting_move(const failed_pair& pair, const std::vector<sweep::element_move>& moves) {
  // The share of the squared error that may be left, and the error that is little for any move.
  constexpr double most_left = 0.2, slight = 0.05;
  const auto fits = [&](const move_sums& found) {
    const auto [moved, left, before, unmoved] = found.sums;
    const bool leaves_little = left < most_left * before && root_mean(left, moved) < 2 * pair.noise + slight;
    return leaves_little && pair.is_noise(root_mean(unmoved, pair.sums.all.count));
  };
  const std::vector<move_sums> of_probes = move_probes(pair, moves);
  for (std::size_t i = 0; i < moves.size(); ++i) {
    const std::optional<move_sums> found = confirm(pair, sweep::move_term{moves[i]}, of_probes[i], fits);
    if (!found) continue;
    const auto [moved, left, before, unmoved] = found->sums;
    return fitting_move{i, root_mean(left + unmoved, pair.sums.all.count)};
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose::patterns
