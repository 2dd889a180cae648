#include "diff/explain/patterns/patterns.hpp"
#include "diff/measure/quantile.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// So many errors are few in any tensor of eight times the size. In a larger one, so is a fiftieth of the elements.
constexpr std::int64_t a_few = 12, share_of_small = 8, share_of_large = 50;
/// How far wrong elements stand above the others, if they are many and if they are few.
constexpr double gap = 3, stands_out = 2;

std::optional<double> find_threshold(const failed_pair& pair) {
  const std::int64_t few = std::clamp<std::int64_t>(pair.size / share_of_small, 1, a_few);
  const std::int64_t most = std::max(few, pair.size / share_of_large);
  if (few >= std::ssize(pair.worst)) return std::nullopt;
  const double top = std::abs(pair.worst.front().error), next = std::abs(pair.worst[few].error);
  std::vector<double> errors(pair.sample.size());
  std::ranges::transform(pair.sample, errors.begin(), [](const element& each) { return std::abs(each.error); });
  const double threshold = std::max(pair.clearly_wrong(), gap * quantile(errors, 1 - 1.0 * most / pair.size));
  // Most of the errors that pass it must do so by far, as the tail of noise does not.
  const auto term = [&](const element& each) {
    return std::tuple{one_if(std::abs(each.error) > threshold), one_if(std::abs(each.error) > gap * threshold)};
  };
  if (confirm(pair, term, [&](auto above, auto far) { return far > 0 && 3 * far >= 2 * above; })) return threshold;
  // Among few elements, the largest are far apart by chance.
  if (top <= (few < a_few ? 2 : 1) * stands_out * next) return std::nullopt;
  if (next == 0) return 0;
  if (top < gap * pair.noise) return std::nullopt;
  return std::min(std::max(next * stands_out, 2 * gap * pair.noise), top * 0.99);
}

}  // namespace

std::optional<explanation> sparse(const failed_pair& pair) {
  constexpr std::int64_t least_size = 4, least_box = 8, reach = 16, most_shown = 4;
  const std::optional<double> threshold = pair.size < least_size ? std::nullopt : find_threshold(pair);
  if (!threshold) return std::nullopt;
  const auto is_wrong = [&](const element& each) { return std::abs(each.error) > *threshold; };
  const auto of_rest = [&](const element& each) {
    return std::tuple{is_wrong(each) ? moments{} : moments::of(each), span_if(!is_wrong(each), std::abs(each.error))};
  };
  const extent wrong = locate(pair, is_wrong);
  if (wrong.count > std::max(a_few, pair.size / share_of_large)) return std::nullopt;
  // Elements that fill a box are no strays, and nor are the worst of a wrong row.
  if (wrong.count == 0 || (wrong.count >= least_box && wrong.count * 3 >= wrong.volume)) return std::nullopt;
  const auto [rest, sizes] = total(pair, of_rest);
  const std::int64_t worst = pair.worst.front().flat;
  const moments beside = std::get<0>(total(pair, of_rest, {{}, worst - std::min(worst, reach), worst + reach}));
  if (!pair.is_noise(rest.level()) || beside.level() > 4 * std::max(pair.noise, rest.level())) return std::nullopt;

  std::string others = "the rest is noise";
  if (sizes.highest > 2 * pair.clearly_wrong()) others = formatted("the next largest error is {:.2g}", sizes.highest);
  explanation how{"sparse", {}, {}, {{"count", wrong.count}, {"begin", wrong.begin}, {"end", wrong.end}}};
  say(how, "{} of {} {} wrong, and {}.", counted(wrong.count, "element"), pair.size, wrong.count == 1 ? "is" : "are",
      others);
  for (std::int64_t i = 0; i < std::min(most_shown, std::ssize(pair.worst)) && is_wrong(pair.worst[i]); ++i)
    say(how, "At {}.", element_text(pair, pair.worst[i].flat));
  if (is_floating(pair.run.type()) && std::abs(pair.worst.front().error) > pair.clearly_wrong())
    how.guesses = {"Stray elements suggest a write out of bounds or, if they move from run to run, a race."};
  add_position(how, "first", pair, wrong.places.lowest);
  return how;
}

}  // namespace kernelscope::diagnose::patterns
