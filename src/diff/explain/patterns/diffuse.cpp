#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// With fewer slices, or fewer elements in each, a trend or a correlation may be chance.
constexpr std::int64_t least_slices = 8, least_elements = 16;

/// Says so if the first or last slice is spared, or if the error grows or fades along an axis.
void describe_trend(const failed_pair& pair, const std::string& noun, const std::vector<moments>& slices,
                    explanation& how) {
  constexpr double least_change = 2.5, spared_share = 0.2, larger = 1.1, massive = 8;
  moments early, late;
  for (std::size_t i = 0; i < slices.size() / 4; ++i) {
    early += slices[i];
    late += slices[slices.size() - 1 - i];
  }
  const double right = std::min(2 * pair.noise, spared_share * pair.error());
  if (slices.front().count > 0 && slices.front().level() < right) {
    say(how, "The first {} is right.", noun);
    how.evidence.emplace("spared", "first");
    // Attention averages all rows but the first, so that is larger. But any error is small beside massive values.
    if (const double size = 1 / (pair.at(0).inverse_scale * pair.scale.typical()); size > larger && size < massive)
      how.guesses = {
          "If those are tokens, the first attends only to itself: check the scores' scale, and any rotation."};
    if (late.level() > least_change * early.level())
      how.guesses = {"If those are tokens: an error that grows with the position suggests wrong rotary frequencies."};
  } else if (slices.back().count > 0 && slices.back().level() < right && early.level() > late.level()) {
    say(how, "The last {} is right.", noun);
    how.evidence.emplace("spared", "last");
    how.guesses = {"If those are tokens: only the last has nothing after it to see, so check the causal mask."};
  }
  if (std::max(early.level(), late.level()) <= least_change * std::min(early.level(), late.level())) return;
  say(how, "The error goes from {:.2g} in the first quarter of the {}s to {:.2g} in the last.", early.level(), noun,
      late.level());
}

/// Noise that is added is independent of the reference. Terms that a sum has lost are independent of the run.
void describe_independence(const sweep::value_sums& values, double count, explanation& how) {
  // A share of a cosine that is as good as none, and the least log of the odds on lost terms against added noise.
  constexpr double independent = 0.3, least_log_odds = 2.5;
  // Of the squared reference: one term in 200, nearly all terms, and the rounding of operands to four bits.
  constexpr double least_share = 0.005, most_share = 0.95, coarsest_rounding = 0.05;
  const double xx = values.ss, xd = values.sd, dd = values.dd;
  const double yy = xx + 2 * xd + dd, share = dd / xx, chance = 3 / std::sqrt(count);
  const double with_reference = xd / std::sqrt(xx * dd), with_run = (xd + dd) / std::sqrt(yy * dd);
  if (share > least_share && share < most_share &&
      count * (squared(with_reference) - squared(with_run)) > 2 * least_log_odds && with_reference < 0 &&
      std::abs(with_run) < std::max(chance, -independent * with_reference)) {
    say(how, "With rows scaled alike, the error's cosine is {:.2f} with the reference, and only {:.2f} with the run.",
        with_reference, with_run);
    how.evidence["missing_share"] = share;
    how.guesses = {formatted("A sum lacks about {:.2g}% of its terms: check its last tile and splits.", 100 * share)};
  } else if (share < coarsest_rounding && std::abs(with_reference) < std::max(chance, std::sqrt(share) / 2)) {
    how.guesses = {"Noise like this comes from an accumulator, weights or other operands in a coarser format."};
  }
}

}  // namespace

explanation diffuse(const failed_pair& pair) {
  // A correlation nearer to 1 says nothing that the error does not, and one nearer to 0 is as good as none.
  constexpr double worth_saying = 0.99, unrelated = 0.2;
  const double x = pair.values.x, y = pair.values.y, xx = pair.values.xx, yy = pair.values.yy, xy = pair.values.xy;
  const double count = pair.sums.all.count, spread = (xx - x * x / count) * (yy - y * y / count);
  const double correlation = spread > 0 ? std::clamp((xy - x * y / count) / std::sqrt(spread), -1.0, 1.0) : 0;
  double worst_share = 0;
  for (const element& each : pair.worst) worst_share += squared(each.error) / pair.sums.all.ee;
  const bool is_spread = worst_share < 0.5 || pair.size < least_elements * std::ssize(pair.worst);
  explanation how{"diffuse", {}, {}, {{"correlation", correlation}}};
  say(how, "The error is {}, and no move, factor or offset explains it.", is_spread ? "spread out" : "concentrated");
  if (count < least_elements || !is_floating(pair.run_type())) return how;
  if (spread > 0 && correlation < worth_saying) {
    say(how, "The run's correlation with the reference is {:.2f}, and its size is {:.3g} times the reference's.",
        correlation, std::sqrt(yy / xx));
  }
  if (is_spread) describe_independence(pair.values, count, how);
  if (spread > 0 && std::abs(correlation) < unrelated)
    how.guesses = {"The two are unrelated: check the inputs, the weights and their layout."};
  for (std::size_t i = 0; i < pair.cuts.size(); ++i) {
    const slicing& cut = pair.cuts[i];
    if (cut.inner == 1 || cut.axis == slicing::no_axis || cut.length < least_slices) continue;
    if (pair.size / cut.length >= least_elements) describe_trend(pair, slice_noun(pair, cut), pair.sums.slices[i], how);
  }
  return how;
}

}  // namespace kernelscope::diagnose::patterns
