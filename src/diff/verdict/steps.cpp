#include "diff/verdict/steps.hpp"

#include <algorithm>
#include <cmath>

#include "diff/verdict/limits.hpp"

namespace kernelscope::diagnose {
namespace {

/// The most that a product gets from operands of four bits, and of eight.
constexpr double most_from_4_bits = 0.2, most_from_8_bits = 0.04;
/// An input is far larger than usual from this ratio on. It lies within so many tensors, as a query before attention.
constexpr double least_size_ratio = 3;
constexpr std::int64_t input_reach = 10;
/// One sum in this many cancels to under that share of its usual size.
constexpr double rare_cancellation = 100;
/// The mean of some noise stays within this many standard errors.
constexpr double chance_deviations = 3;

/// A sum of many rounded operands has normal noise, without bias and independent of the result.
bool looks_like_rounding(const measurement& measured, const fitted_constants& fitted) {
  const statistics& levels = measured.levels;
  const double typical = levels[typical_row], by_chance = chance_deviations / std::sqrt(measured.nonzero);
  const double most_gain =
      std::max(std::max(fitted.most_step_gain, by_chance) * typical, fitted.step_gain_per_offset * levels[offset]);
  const bool is_normal = measured.evenness >= fitted.least_evenness && 1 - measured.evenness >= fitted.least_unevenness;
  const bool is_independent = measured.tilt >= fitted.least_tilt && measured.tilt <= fitted.most_tilt &&
                              (levels[gain] <= most_gain || typical < fitted.most_from_rounded_constant);
  const bool is_unbiased = levels[offset] <= (1 - fitted.least_step_scatter) * typical &&
                           measured.mean <= std::max(fitted.most_step_mean, by_chance) * typical;
  return is_normal && is_independent && is_unbiased;
}

/// Quantised weights add their noise in every layer. A tensor that comes once has no other layers, but a step of four
/// bits would not come in the last operation alone.
bool shows_elsewhere(const step_site& site, double level, const fitted_constants& fitted) {
  if (site.roles.count(site.position) > 1) {
    const double share = site.roles.is_first(site.position) ? fitted.least_repeated_share : fitted.least_repeated_later;
    return site.roles.level_later(site.position) >= share * level * std::max(1.0, site.roles.growth(site.position));
  }
  const auto carries_it = [&](const observation& later) {
    return later.measured.levels[typical_row] >= fitted.least_repeated_share * level;
  };
  return level <= most_from_8_bits || std::ranges::any_of(site.seen.subspan(site.position + 1), carries_it);
}

/// A softmax or a sine turns the absolute errors of large inputs into relative ones.
std::optional<std::int64_t> find_large_input(const step_site& site, double excess) {
  for (std::int64_t at = std::max<std::int64_t>(site.position - input_reach, 0); at < site.position; ++at) {
    if (site.roles.size_ratio(at) >= std::max(least_size_ratio, excess)) return at;
  }
  return std::nullopt;
}

}  // namespace

judgement weigh_step(judgement step, const step_site& site, const fitted_constants& fitted) {
  const observation& seen = site.seen[site.position];
  const measurement& measured = seen.rest.value_or(seen.measured);
  const double level = measured.levels[typical_row], rise = level / step.limit;
  const auto fault = [&](cause why) {
    step.wrong = why;
    return step;
  };
  const auto undecided = [&](doubt why) {
    step.unsure = why;
    step.widened.add(allowance::undecided_step);
    return fault(cause::none);
  };

  if (level > most_noise) return fault(cause::gross);
  if (measured.ordinary < enough_for_statistics) {
    const bool by_chance = rise <= std::pow(rare_cancellation, 1 / static_cast<double>(measured.ordinary));
    return by_chance && !site.opens_trace ? undecided(doubt::few_elements) : fault(cause::step);
  }
  if (level > most_from_4_bits) return fault(cause::large_step);
  if (const auto input = find_large_input(site, rise); input && measured.tilt <= fitted.most_tilt) {
    step.source = *input;
    return undecided(doubt::large_input);
  }
  const bool may_hide_operations = site.declared ? site.opens_trace && site.seen.size() > 1
                                                 : site.opens_trace || site.roles.count(site.position) == 1;
  if (may_hide_operations && rise <= fitted.untraced_growth && !site.follows_position)
    return undecided(doubt::untraced);
  if (site.declared) return fault(cause::step);
  if (site.follows_position || !looks_like_rounding(measured, fitted)) return fault(cause::odd_step);
  return shows_elsewhere(site, level, fitted) ? undecided(doubt::step) : fault(cause::lone_step);
}

}  // namespace kernelscope::diagnose
