#include <limits>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

void guess_limit(double limit, explanation& how) {
  if (limit == 0) {
    how.guesses.emplace_back("A ReLU or an unsigned type is in the way.");
    return;
  }
  for (const dtype type : all_dtypes) {
    const double largest = decode(type, encode(type, 1e300, overflow::saturate));
    if (info(type).bits >= 8 && type != dtype::boolean && std::abs(limit / largest - 1) < 0.004) {
      how.guesses.push_back(
          formatted("{:.5g} is where {} ends: check the scale before that conversion.", largest, info(type).name));
      return;
    }
  }
  how.guesses.emplace_back("A quantisation scale is too small for these values, or a clip is too tight.");
}

}  // namespace

std::optional<explanation> clamped(const decoded_pair& pair) {
  const auto [low, high] = std::ranges::minmax(pair.y);
  if (low == high) return std::nullopt;
  std::int64_t above = 0, below = 0, missed = 0, worst = 0;
  float largest = 0, smallest = std::numeric_limits<float>::max();
  for (std::int64_t i = 0; i < pair.size; ++i) {
    if (std::abs(pair.error_at(i)) > std::abs(pair.error_at(worst))) worst = i;
    const float limit = std::clamp(pair.x[i], low, high);
    if (std::abs(pair.x[i] - limit) * pair.weight[i] <= 2 * pair.noise) continue;
    ++(pair.y[i] != limit ? missed : pair.x[i] > high ? above : below);
    largest = std::max(largest, std::abs(pair.x[i]));
    smallest = std::min(smallest, std::abs(pair.x[i]));
  }
  const std::int64_t count = above + below;
  // Equal values in the reference stay equal under any fault, so a plateau needs values that differed.
  const bool plateau = count >= 3 && (largest - smallest) > 4 * pair.noise * largest;
  const bool worst_is_cut =
      (pair.y[worst] == high && pair.x[worst] > high) || (pair.y[worst] == low && pair.x[worst] < low);
  if (count == 0 || missed * 4 > count || !(plateau || worst_is_cut)) return std::nullopt;
  const double left = pair.misfit([&](std::int64_t i) { return std::clamp(pair.x[i], low, high); });
  // What the limits leave may be all that was wrong.
  if (!pair.is_noise(left) || (left > 1.5 * pair.noise && left > 0.8 * pair.error)) return std::nullopt;

  explanation how{"clamped"};
  const double scale = pair.part().prescale, lower = low / scale, upper = high / scale;
  const std::string limits = above > 0 && below > 0 ? formatted("{:.5g} and {:.5g}", lower, upper)
                                                    : formatted("{:.5g}", above > 0 ? upper : lower);
  how.measured.push_back(formatted("The run stops at {} in {}, where the reference reaches a magnitude of {:.5g}.",
                                   limits, counted(count, "element"), largest / scale));
  how.evidence["count"] = count;
  if (above > 0) how.evidence["upper"] = upper;
  if (below > 0) how.evidence["lower"] = lower;
  guess_limit(std::abs(above > 0 ? upper : lower), how);
  return how;
}

}  // namespace kernelscope::diagnose::patterns
