#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {

std::optional<explanation> clamped(const failed_pair& pair) {
  const float low = pair.values.run_lowest, high = pair.values.run_highest;
  const sweep::clamp_term term{low, high, static_cast<float>(2 * pair.noise)};
  const auto is_cut = [&](const element& each) { return term.is_cut(each); };
  if (low >= high || std::ranges::none_of(pair.worst, is_cut)) return std::nullopt;
  const auto [sums, beyond] = pair.sweeper->total(term);
  const auto [above, below, far, missed, squares] = sums;
  const double highest = beyond[0], lowest = -beyond[1];
  // Equal values in the reference stay equal under any fault, so a plateau needs values that differed.
  const double largest = std::max(highest, -lowest), scale = pair.prescale();
  const bool plateau = far >= 3 && highest - lowest > 4 * pair.noise * largest;
  const double residual = root_mean(squares, pair.sums.all.count);
  const bool worst_is_cut = is_cut(pair.worst.front()) && std::abs(pair.worst.front().error) > 5 * residual;
  if (far == 0 || missed * 4 > far || !(plateau || worst_is_cut)) return std::nullopt;
  // What the limits leave may be all that was wrong.
  if (!pair.is_noise(residual) || residual > std::max(1.5 * pair.noise, 0.8 * pair.error())) return std::nullopt;

  const bool has_upper = highest > high, has_lower = lowest < low;
  const double limit = (has_upper ? high : low) / scale;
  const auto count = static_cast<std::int64_t>((has_upper ? above : 0) + (has_lower ? below : 0));
  explanation how{"clamped", {}, {}, {{"count", count}}};
  say(how, "The run stops at {}{:.5g} in {}, where the reference reaches a magnitude of {:.5g}.",
      has_upper && has_lower ? formatted("{:.5g} and ", low / scale) : "", limit, counted(count, "element"),
      largest / scale);
  if (has_upper) how.evidence["upper"] = high / scale;
  if (has_lower) how.evidence["lower"] = low / scale;
  add_residual(how, pair, residual);
  for (const dtype type : all_dtypes) {
    const double end = largest_value(type);
    if (how.guesses.empty() && info(type).bits >= 8 && type != dtype::boolean &&
        std::abs(std::abs(limit) / end - 1) < 0.004)
      guess(how, "{:.5g} is where {} ends: check the scale before that conversion.", end, info(type).name);
  }
  if (limit == 0) guess(how, "A ReLU or an unsigned type is in the way.");
  if (how.guesses.empty()) guess(how, "A quantisation scale is too small for these values, or a clip is too tight.");
  return how;
}

}  // namespace kernelscope::diagnose::patterns
