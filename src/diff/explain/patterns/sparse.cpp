#include <numeric>

#include "diff/explain/patterns/patterns.hpp"
#include "diff/measure/quantile.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// So many errors are few in any tensor of eight times the size. In a larger one, so is a fiftieth of the elements.
constexpr std::int64_t a_few = 12, share_of_small = 8, share_of_large = 50;
/// How far wrong elements stand above the others, if they are many and if they are few.
constexpr double gap = 3, stands_out = 2;
/// The next largest error is named if it is this many times what is clearly wrong.
constexpr double worth_naming = 2;

std::optional<double> find_threshold(const failed_pair& pair) {
  const std::int64_t few = std::clamp<std::int64_t>(pair.size / share_of_small, 1, a_few);
  const std::int64_t most = std::max(few, pair.size / share_of_large);
  if (few >= std::ssize(pair.worst)) return std::nullopt;
  const double top = std::abs(pair.worst.front().error), next = std::abs(pair.worst[few].error);
  std::vector<double> errors(pair.sample.size());
  std::ranges::transform(pair.sample, errors.begin(), [](const element& each) { return std::abs(each.error); });
  const double threshold = std::max(pair.clearly_wrong(), gap * quantile(errors, 1 - 1.0 * most / pair.size));
  // Most of the errors that pass it must do so by far, as the tail of noise does not.
  const sweep::threshold_term term{static_cast<float>(threshold), static_cast<float>(gap * threshold)};
  const auto are_far = [](const auto& counts) {
    return counts.sums[1] > 0 && 3 * counts.sums[1] >= 2 * counts.sums[0];
  };
  if (confirm(pair, term, sum_over(pair.probes, term), are_far, {.above = term.threshold})) return threshold;
  // Among few elements, the largest are far apart by chance.
  if (top <= (few < a_few ? 2 : 1) * stands_out * next) return std::nullopt;
  if (next == 0) return 0;
  if (top < gap * pair.noise) return std::nullopt;
  return std::min(std::max(next * stands_out, 2 * gap * pair.noise), top * 0.99);
}

/// The error of the elements near the worst one that are not wrong themselves.
double level_beside_worst(const failed_pair& pair, const mark& is_wrong) {
  constexpr std::int64_t reach = 16;
  const std::int64_t worst = pair.worst.front().flat, first = std::max<std::int64_t>(worst - reach, 0);
  indices near(std::min(worst + reach, pair.size) - first);
  std::iota(near.begin(), near.end(), first);
  moments beside;
  for (const element& each : pair.at(near)) {
    if (!is_wrong.takes_value(each)) beside += moments::of(each);
  }
  return beside.level();
}

/// The error of the elements that are not wrong; and their largest, or less if that is not worth naming.
std::pair<double, double> measure_rest(const failed_pair& pair, const mark& is_wrong, const extent& wrong) {
  double squares = 0;
  selection swept;
  // Slices without a wrong element need not be read again.
  if (is_wrong.above <= worth_naming * pair.clearly_wrong() && !pair.cuts.empty()) {
    const auto rows = std::ranges::find(pair.cuts, pair.width, &slicing::inner);
    const std::size_t cut = rows == pair.cuts.end() ? 0 : rows - pair.cuts.begin();
    std::vector<bool> has_wrong;
    for (std::int64_t slice = 0; slice < pair.cuts[cut].length; ++slice) {
      has_wrong.push_back(wrong.slices[cut][slice] > 0);
      if (!has_wrong.back()) squares += pair.sums.slices[cut][slice].ee;
    }
    swept.within.set({pair.cuts[cut], std::move(has_wrong)});
  }
  const auto [sums, largest] = pair.sweeper->total(sweep::threshold_term{is_wrong.above}, swept);
  return {root_mean(squares + sums[2], static_cast<double>(pair.size - wrong.count)), largest[0]};
}

}  // namespace

std::optional<explanation> sparse(const failed_pair& pair) {
  constexpr std::int64_t least_size = 4, least_box = 8, most_shown = 4;
  const std::optional<double> threshold = pair.size < least_size ? std::nullopt : find_threshold(pair);
  if (!threshold) return std::nullopt;
  const mark is_wrong = errors_above(*threshold);
  const extent wrong = locate(pair, is_wrong);
  if (wrong.count > std::max(a_few, pair.size / share_of_large)) return std::nullopt;
  // Elements that fill a box are no strays, and nor are the worst of a wrong row.
  if (wrong.count == 0 || (wrong.count >= least_box && wrong.count * 3 >= wrong.volume)) return std::nullopt;
  const auto [rest, next] = measure_rest(pair, is_wrong, wrong);
  if (!pair.is_noise(rest) || level_beside_worst(pair, is_wrong) > 4 * std::max(pair.noise, rest)) return std::nullopt;

  std::string others = "the rest is noise";
  if (next > worth_naming * pair.clearly_wrong()) others = formatted("the next largest error is {:.2g}", next);
  explanation how{"sparse", {}, {}, {{"count", wrong.count}, {"begin", wrong.begin}, {"end", wrong.end}}};
  say(how, "{} of {} {} wrong, and {}.", counted(wrong.count, "element"), pair.size, wrong.count == 1 ? "is" : "are",
      others);
  for (std::int64_t i = 0; i < std::min(most_shown, std::ssize(pair.worst)) && is_wrong.takes_value(pair.worst[i]); ++i)
    say(how, "At {}.", element_text(pair, pair.worst[i]));
  if (is_floating(pair.run_type()) && std::abs(pair.worst.front().error) > pair.clearly_wrong())
    how.guesses = {"Stray elements suggest a write out of bounds or, if they move from run to run, a race."};
  add_position(how, "first", pair, wrong.first);
  return how;
}

}  // namespace kernelscope::diagnose::patterns
