#include "diff/verdict/noise_model.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "diff/measure/quantile.hpp"

// The limits are fitted: each is at least 1.3 times the most that a clean run reached on the tuning sets of
// bench/faults.

namespace kernelscope::diagnose {
namespace {

// In the order of `statistic`: bulk, worst row, worst column, peak, gain, offset.

/// What each statistic reads on harmless noise whose bulk is 1.
constexpr statistics ordinary = {1.0, 1.5, 1.5, 6.0, 0.3, 0.4};
/// How far each may rise above everything before it, by what is known of the tensor's role.
constexpr statistics unknown_limits = {5.0, 14.0, 12.0, 24.0, 4.5, 4.5};
constexpr statistics first_calm_limits = {4.2, 5.0, 6.0, 8.5, 3.0, 4.0};
constexpr statistics amplifier_limits = {3.0, 5.5, 5.0, 9.0, 3.3, 4.0};
constexpr statistics calm_limits = {2.6, 3.9, 3.4, 8.0, 2.5, 3.5};
/// The least limits on the extremes, in a model that makes spikes of its own.
constexpr statistics spiky_limits = {0, 8.0, 8.0, 16.0, 0, 0};
/// For a role that has been met, also above its own earlier tensors and those just before it.
constexpr statistics calm_local_limits = {3.0, 5.0, 4.5, 9.0, 4.0, 5.0};
constexpr statistics local_limits = {5.0, 10.0, 10.0, 16.0, 5.0, 6.5};
constexpr statistics baseline_limits = {2.0, 3.2, 3.2, 4.5, 2.5, 2.5};
/// The share of a diverged token's error that attention may pass on to the others.
constexpr statistics leak_shares = {0.06, 0.4, 0.25, 1.5, 0.02, 0.06};

/// A role is calm if its tensors are typically no noisier than this, relative to those just before them.
constexpr double calm_growth = 1.1;
/// The first norm after a sum that cancels may raise the noise this much more than the limits allow, up to this level.
constexpr double first_growth = 2.2, most_first_noise = 0.02;
/// The untraced operations before a tensor may have raised the noise this much more than one operation does, and
/// a whole first layer twice as much, up to this level.
constexpr double untraced_growth = 4, most_untraced_noise = 0.016;
/// Attention may spread this share of the worst row's noise over all rows.
constexpr double spread_share = 0.12;
/// Once a peak has been this far above the bulk, the model is known to make spikes of its own.
constexpr double heavy_tail = 30;
/// A softmax turns the absolute errors of its scores, which may be large numbers, into relative ones.
constexpr double softmax_growth = 40;
/// Noise beyond this leaves too little of the signal to be called rounding.
constexpr double most_noise = 0.25;

/// A tensor is swollen if it is this many times larger than any before it in its role. It may then feed any of the next
/// few, as a query does attention.
constexpr double least_swell = 4;
constexpr int swell_reach = 8;

/// Whether the error is mostly a factor or an offset, which amplified noise is not. The untraced operations before a
/// tensor that occurs once may give one of about a rounding, from a rounded constant or weight.
bool is_systematic(const observation& seen) {
  const statistics& levels = seen.measured.levels;
  const double rounding = seen.role_count == 1 ? 1.25 * seen.format.roundoff : 0;
  return seen.measured.nonzero >= 16 && (levels[gain] > std::max(0.75 * levels[bulk], rounding) ||
                                         levels[offset] > std::max(0.85 * levels[bulk], rounding));
}

bool is_even(const measurement& measured) {
  const statistics& levels = measured.levels;
  return measured.nonzero >= 64 && levels[worst_row] < 3 * levels[bulk] && levels[worst_column] < 5 * levels[bulk] &&
         measured.calm_columns > (levels[bulk] > 0.04 ? 0.3 : 0.15) * levels[bulk] &&
         levels[peak] < 16 * levels[bulk] && levels[gain] < 0.35 * levels[bulk] && levels[offset] < 0.7 * levels[bulk];
}

/// Noise that an operation inherits is independent of its result. Noise from rounding partial sums grows with the
/// result, and is the same in every row.
bool follows_the_result(const measurement& measured) {
  const statistics& levels = measured.levels;
  return measured.nonzero >= 1024 && levels[bulk] < 0.05 && measured.tilt > 1.12 &&
         measured.rough_rows < 1.9 * measured.calm_rows && levels[worst_row] < 1.8 * levels[bulk] &&
         levels[gain] < 0.1 * levels[bulk] && levels[offset] < 0.3 * levels[bulk];
}

/// Whether undeclared operands are a likely cause of an even step. An engine that uses eight bits keeps its results in
/// sixteen, or uses them from the first layer on. One that uses four does so in every layer.
bool may_be_quantised(const observation& seen, bool first_of_role) {
  constexpr double most_from_16_bits = 3e-3, most_from_8_bits = 0.04;
  const double level = seen.measured.levels[bulk];
  if (formats_explaining(level).empty()) return false;
  if (level <= most_from_16_bits || (first_of_role && seen.role_count > 1)) return true;
  return level <= most_from_8_bits && seen.format.noise > stored_precision(dtype::f32).noise;
}

statistics expected_from(const statistics& highest, double noise, const measurement& measured) {
  statistics expected;
  for (int each = 0; each < statistic_count; ++each) expected[each] = std::max(highest[each], ordinary[each] * noise);
  // In a few elements, or in one row with a large mean, noise can look like a factor by chance.
  expected[gain] = std::max(expected[gain], measured.nonzero < 16 || measured.rows < 4 ? noise : 0);
  return expected;
}

double excess_over(const statistics& levels, const statistics& expected, const statistics& limits) {
  double excess = 0;
  for (int each = 0; each < statistic_count; ++each) {
    if (levels[each] > 0) excess = std::max(excess, levels[each] / (limits[each] * expected[each]));
  }
  return excess;
}

void raise_to(statistics& highest, const statistics& levels) {
  for (int each = 0; each < statistic_count; ++each) highest[each] = std::max(highest[each], levels[each]);
}

/// The inputs of an operation are taken to be among the last few tensors.
void remember(std::deque<statistics>& recent, const statistics& levels, std::size_t most) {
  // Hooks record one tensor under several names.
  if (std::ranges::find(recent, levels) == recent.end()) recent.push_back(levels);
  if (recent.size() > most) recent.pop_front();
}

}  // namespace

noise_model::noise_model(const std::vector<observation>& run) {
  std::vector<std::vector<double>> growths, tilts;
  std::deque<statistics> recent;
  for (const observation& seen : run) {
    growths.resize(std::max<std::size_t>(growths.size(), seen.role + 1));
    tilts.resize(growths.size());
    if (seen.is != observation::kind::floats) continue;
    const statistics& levels = seen.measured.levels;
    statistics before{};
    for (const statistics& each : recent) raise_to(before, each);
    before = expected_from(before, std::max(before[bulk], seen.format.noise), seen.measured);
    double product = 1;
    for (const statistic each : {bulk, worst_row, worst_column, peak}) product *= levels[each] / before[each];
    growths[seen.role].push_back(std::sqrt(std::sqrt(product)));
    tilts[seen.role].push_back(seen.measured.tilt);
    remember(recent, levels, 3);
  }
  for (std::size_t i = 0; i < growths.size(); ++i) {
    const bool calm = growths[i].size() >= 3 && quantile(growths[i], 0.6) < calm_growth;
    roles_.push_back({std::ssize(growths[i]), calm, calm && quantile(tilts[i], 0.3) < 0.95});
  }
}

assessment noise_model::assess(const observation& seen) const {
  if (seen.baseline) return assess_by_baseline(seen);
  const assessment plain = assess_within(seen, 1);
  const bool unexplained = plain.excess > 1 || plain.even_step;
  const statistics& levels = seen.measured.levels;
  const bool steps_up = levels[bulk] > amplifier_limits[bulk] * plain.expected && levels[gain] < 0.75 * levels[bulk];
  const bool follows_swell = swell_.reach > 0 && roles_[seen.role].met && seen.role != swell_.role;
  if (!unexplained || !steps_up || !follows_swell || plain.coarse_sums || seen.declared) return plain;
  assessment amplified = assess_within(seen, swell_.factor);
  amplified.swollen_input = swell_.position;
  return amplified.excess > 1 || amplified.even_step ? plain : amplified;
}

double noise_model::allowed_growth(const observation& seen, double carried) const {
  const measurement& measured = seen.measured;
  const role& job = roles_[seen.role];
  double growth = 1;
  if (!is_systematic(seen) && !job.met) growth = std::clamp(most_first_noise / carried, 1.0, first_growth);
  if (!is_systematic(seen) && !job.met && (job.count == 1 || !in_layers_)) {
    growth = std::clamp(most_untraced_noise / carried, 1.0, job.count == 1 ? untraced_growth : 2 * untraced_growth);
  }
  // Without many rows, one stray element raises the bulk. A few values with no noise before them are an operation's
  // own.
  if (measured.rows < 4 && (measured.levels[peak] > 12 * measured.levels[bulk] || (measured.nonzero < 16 && !noisy_)))
    growth = 1;
  if (measured.is_distribution) growth = softmax_growth;
  // A few elements may all be small by cancellation, which makes their errors large in proportion.
  if (noisy_ && measured.nonzero < 16) growth *= std::pow(100, 1 / std::max<double>(measured.nonzero, 1));
  return growth;
}

statistics noise_model::limits_for(const role& job, bool spiky) const {
  // A role is calm only beside its inputs, and the tensor that opens a trace has none there.
  const statistics& unmet = job.calm && !recent_.empty() ? first_calm_limits : unknown_limits;
  statistics limits = !job.met ? unmet : job.calm ? calm_limits : amplifier_limits;
  if (spiky) raise_to(limits, spiky_limits);
  return limits;
}

assessment noise_model::assess_within(const observation& seen, double amplification) const {
  const measurement& measured = seen.measured;
  const statistics& levels = measured.levels;
  const role& job = roles_[seen.role];
  // With under four rows there is no median to set rough ones aside.
  const double spread = is_systematic(seen) ? 0 : spread_share * highest_[worst_row];
  const double carried = std::max({measured.rows < 4 ? highest_rms_ : highest_[bulk], spread, seen.format.noise});
  // The same errors under another name have passed already.
  if (levels[bulk] > 0 && std::ranges::find(recent_, levels) != recent_.end()) return {carried, 0, highest_[worst_row]};
  const bool spiky = highest_[peak] > heavy_tail * std::max(highest_[bulk], seen.format.noise);
  assessment result{.expected = carried,
                    .expected_row = highest_[worst_row],
                    .expected_peak = highest_[peak],
                    .calm = job.calm && !spiky,
                    .representative = !measured.is_distribution && measured.nonzero >= 16};

  const statistics limits = limits_for(job, spiky);
  const double growth = amplification * allowed_growth(seen, carried);
  const double most =
      std::max(carried, std::min(growth * carried, most_noise / (amplification > 1 ? 1 : limits[bulk])));
  const double noise = std::clamp(measured.is_distribution ? levels[worst_row] : levels[bulk], carried, most);
  statistics expected = highest_;
  for (double& level : expected) level *= noise / carried;
  expected = expected_from(expected, noise, measured);
  if (levels[gain] < 0.75 * levels[bulk]) {
    for (int each = 0; each < statistic_count; ++each)
      expected[each] = std::max(expected[each], leak_shares[each] * leak_ * (job.calm ? 0.4 : 1));
  }
  result.excess = excess_over(levels, expected, limits);
  if (!result.representative || amplification > 1) result.expected = noise;

  // One rough tensor raises `highest_` for good. A role that has been met also has a past of its own to be held to.
  if (job.met && result.representative && leak_ == 0 && measured.rows >= 4 && amplification == 1) {
    statistics local = job.highest;
    for (const statistics& each : recent_) raise_to(local, each);
    local = expected_from(local, std::max({local[bulk], spread, seen.format.noise}), measured);
    result.excess = std::max(result.excess, excess_over(levels, local, result.calm ? calm_local_limits : local_limits));
  }
  assess_step(seen, levels[bulk] / (amplification > 1 ? noise : carried), limits[bulk], result);
  return result;
}

void noise_model::assess_step(const observation& seen, double rise, double limit, assessment& result) const {
  const measurement& measured = seen.measured;
  const role& job = roles_[seen.role];
  const double coarse_sums_rise = job.sums && measured.rows >= 16 ? 1.35 : job.calm ? 1.9 : amplifier_limits[bulk];
  constexpr double calm_step_rise = 1.8, step_rise = 2.5;
  if (follows_the_result(measured) && rise > coarse_sums_rise) {
    result.coarse_sums = true;
    result.excess = std::max(result.excess, rise / coarse_sums_rise);
  }
  const double least_rise = job.met && job.calm ? calm_step_rise : result.excess > 1 ? step_rise : limit;
  result.even_step =
      is_even(measured) && (measured.tilt < 1.12 || result.coarse_sums) && result.representative && rise > least_rise;
  if (result.even_step && seen.declared) result.excess = std::max(result.excess, rise / limit);
  if (result.even_step && !seen.declared && !result.coarse_sums && may_be_quantised(seen, !job.met)) result.excess = 0;
  // Steps that each stay within the limits must not add up to garbage.
  if (!stepped_ && !result.even_step && !seen.declared && result.representative && leak_ == 0) {
    result.excess = std::max(result.excess, measured.levels[bulk] / std::max(most_noise, 8 * seen.format.noise));
  }
}

assessment noise_model::assess_by_baseline(const observation& seen) const {
  statistics good = *seen.baseline;
  for (double& level : good) level *= drift_;
  // Extremes are too much a matter of chance to be set by one other run.
  for (const statistic each : {worst_row, worst_column, peak}) good[each] = std::max(good[each], 0.7 * highest_[each]);
  const bool few = seen.measured.nonzero < 16;
  const double noise = std::max({good[bulk], seen.format.noise, few ? 4 * highest_[bulk] : 0});
  statistics expected = expected_from(good, noise, seen.measured);
  for (int each = 0; each < statistic_count; ++each)
    expected[each] = std::max(expected[each], 1.5 * leak_shares[each] * leak_);
  assessment result{noise, excess_over(seen.measured.levels, expected, baseline_limits)};
  result.expected_row = highest_[worst_row];
  result.representative = !few && !seen.measured.is_distribution;
  return result;
}

void noise_model::follow_swell(std::int64_t position, const observation& seen) {
  role& job = roles_[seen.role];
  const double size = seen.measured.typical, noise = size * std::max(seen.measured.levels[bulk], seen.format.noise);
  if (std::ranges::find(recent_, seen.measured.levels) == recent_.end()) swell_.reach = std::max(swell_.reach - 1, 0);
  if (seen.role == swell_.role) swell_.reach = 0;
  if (job.most_absolute_noise > 0 && size > least_swell * job.largest) {
    const double factor = noise / job.most_absolute_noise;
    if (factor > (swell_.reach > 0 ? swell_.factor : 1)) swell_ = {position, seen.role, factor, swell_reach};
  }
  job.largest = std::max(job.largest, size);
  job.most_absolute_noise = std::max(job.most_absolute_noise, noise);
}

void noise_model::learn(std::int64_t position, const observation& seen, const assessment& judged) {
  role& job = roles_[seen.role];
  job.met = true;
  noisy_ = noisy_ || seen.measured.rms > 0;
  stepped_ = stepped_ || judged.even_step || seen.declared || seen.baseline || seen.format.noise > 0.01;
  in_layers_ = in_layers_ || job.count > 1;
  if (!judged.representative) return;
  follow_swell(position, seen);
  raise_to(highest_, seen.measured.levels);
  raise_to(job.highest, seen.measured.levels);
  remember(recent_, seen.measured.levels, 5);
  highest_rms_ = std::max({highest_rms_, highest_[bulk], seen.measured.rms});
  if (seen.baseline) {
    const double ratio = seen.measured.levels[bulk] / std::max((*seen.baseline)[bulk], seen.format.noise);
    drift_ = std::max(1.0, (drift_ + ratio) / 2);
  }
}

void noise_model::expect_leak(double error) { leak_ = std::max(leak_, error); }

}  // namespace kernelscope::diagnose
