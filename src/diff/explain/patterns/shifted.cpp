#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {

std::optional<explanation> shifted(const failed_pair& pair) {
  std::vector<slicing> cuts = pair.cuts, along;
  if (pair.width < pair.size || cuts.empty()) cuts.push_back({slicing::no_axis, pair.size, 1});
  std::vector<sweep::element_move> moves;
  for (const std::int64_t distance : {1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 128}) {
    for (const slicing& cut : cuts) {
      // A shift by half is a swap of halves.
      if (2 * distance >= cut.length) continue;
      for (const std::int64_t step : {distance, -distance}) {
        moves.push_back({sweep::element_move::rule::shift, cut.length, cut.inner, step});
        along.push_back(cut);
      }
    }
  }
  const std::optional<fitting_move> found = first_fitting_move(pair, moves);
  if (!found) return std::nullopt;

  const slicing& cut = along[found->index];
  const std::int64_t step = moves[found->index].amount, distance = std::abs(step);
  const std::string noun = cut.length == pair.size ? "element" : slice_noun(pair, cut);
  explanation how{"shifted"};
  say(how, "The run holds the reference's values {} {}: run[i] = reference[i {} {}].", counted(distance, noun),
      step > 0 ? "late" : "early", step > 0 ? '-' : '+', distance);
  how.guesses.emplace_back("An index, a pointer offset or a cache position is off.");
  how.evidence["shift"] = step;
  if (cut.axis != slicing::no_axis) how.evidence["axis"] = std::int64_t{cut.axis};
  add_residual(how, pair, found->residual);
  return how;
}

}  // namespace kernelscope::diagnose::patterns
