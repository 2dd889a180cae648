#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {

std::optional<double> residual_of_move(const failed_pair& pair, const index_map& source) {
  // The share of the squared error that may be left, and the error that is little for any move.
  constexpr double most_left = 0.2, slight = 0.05;
  const auto term = [&](const element& each) {
    const std::int64_t from = each.is_ordinary() ? source(each.flat) : -1;
    if (from < 0 || from == each.flat) return std::tuple{0.0, 0.0, 0.0, from < 0 ? 0 : squared(each.error)};
    const element origin = pair.at(from);
    const double y = each.y, weight = origin.weight;
    return std::tuple{1.0, squared((y - origin.x) * weight), squared((y - each.x) * weight), 0.0};
  };
  const auto sums = confirm(pair, term, [&](double moved, double left, double before, double unmoved) {
    const bool fits = left < most_left * before && root_mean(left, moved) < 2 * pair.noise + slight;
    return fits && pair.is_noise(root_mean(unmoved, pair.all.count));
  });
  return sums ? std::optional(root_mean(std::get<1>(*sums) + std::get<3>(*sums), pair.all.count)) : std::nullopt;
}

std::optional<explanation> shifted(const failed_pair& pair) {
  std::vector<slicing> cuts = pair.cuts;
  if (pair.width < pair.size || cuts.empty()) cuts.push_back({slicing::no_axis, pair.size, 1});
  for (const std::int64_t distance : {1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 128}) {
    for (const slicing& cut : cuts) {
      // A shift by half is a swap of halves.
      if (2 * distance >= cut.length) continue;
      for (const std::int64_t step : {distance, -distance}) {
        // What enters at the edge may be anything.
        const auto source = [&](std::int64_t i) {
          const std::int64_t from = cut.slice_of(i) - step;
          return from < 0 || from >= cut.length ? -1 : i - step * cut.inner;
        };
        const std::optional<double> residual = residual_of_move(pair, source);
        if (!residual) continue;
        const std::string noun = cut.length == pair.size ? "element" : slice_noun(pair, cut);
        explanation how{"shifted"};
        say(how, "The run holds the reference's values {} {}: run[i] = reference[i {} {}].", counted(distance, noun),
            step > 0 ? "late" : "early", step > 0 ? '-' : '+', distance);
        how.guesses.emplace_back("An index, a pointer offset or a cache position is off.");
        how.evidence["shift"] = step;
        if (cut.axis != slicing::no_axis) how.evidence["axis"] = std::int64_t{cut.axis};
        add_residual(how, pair, *residual);
        return how;
      }
    }
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose::patterns
