#include "diagnose/noise_model.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "diagnose/quantile.hpp"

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
/// For a calm role, also above its own earlier tensors and those just before it.
constexpr statistics local_limits = {3.0, 5.0, 4.5, 9.0, 4.0, 5.0};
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

/// Whether the error is mostly a factor or an offset, which amplified noise is not.
bool is_systematic(const measurement& measured) {
  const statistics& levels = measured.levels;
  return measured.nonzero >= 16 && (levels[gain] > 0.75 * levels[bulk] || levels[offset] > 0.85 * levels[bulk]);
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
  const measurement& measured = seen.measured;
  const statistics& levels = measured.levels;
  const role& job = roles_[seen.role];
  // With under four rows there is no median to set rough ones aside.
  const double spread = is_systematic(measured) ? 0 : spread_share * highest_[worst_row];
  const double carried = std::max({measured.rows < 4 ? highest_rms_ : highest_[bulk], spread, seen.format.noise});
  assessment result{carried};
  const bool spiky = highest_[peak] > heavy_tail * std::max(highest_[bulk], seen.format.noise);
  result.calm = job.calm && !spiky;
  // The same errors under another name have passed already.
  if (levels[bulk] > 0 && std::ranges::find(recent_, levels) != recent_.end()) return {carried, 0, highest_[worst_row]};
  result.expected_row = highest_[worst_row];

  double growth = 1;
  if (!is_systematic(measured) && !job.met) growth = std::clamp(most_first_noise / carried, 1.0, first_growth);
  if (!is_systematic(measured) && !job.met && (job.count == 1 || !in_layers_)) {
    growth = std::clamp(most_untraced_noise / carried, 1.0, job.count == 1 ? untraced_growth : 2 * untraced_growth);
  }
  // Without many rows, one stray element raises the bulk. A few values with no noise before them are an operation's
  // own.
  if (measured.rows < 4 && (levels[peak] > 12 * levels[bulk] || (measured.nonzero < 16 && !noisy_))) growth = 1;
  if (measured.is_distribution) growth = softmax_growth;
  // A few elements may all be small by cancellation, which makes their errors large in proportion.
  if (noisy_ && measured.nonzero < 16) growth *= std::pow(100, 1 / std::max<double>(measured.nonzero, 1));
  result.representative = !measured.is_distribution && measured.nonzero >= 16;
  statistics limits = job.met    ? (job.calm ? calm_limits : amplifier_limits)
                      : job.calm ? first_calm_limits
                                 : unknown_limits;
  for (const statistic each : {worst_row, worst_column, peak}) {
    if (spiky) limits[each] = std::max(limits[each], spiky_limits[each]);
  }
  const double most = std::max(carried, std::min(growth * carried, most_noise / limits[bulk]));
  const double noise = std::clamp(measured.is_distribution ? levels[worst_row] : levels[bulk], carried, most);

  statistics expected = highest_;
  for (double& level : expected) level *= noise / carried;
  expected = expected_from(expected, noise, measured);
  if (levels[gain] < 0.75 * levels[bulk]) {
    for (int each = 0; each < statistic_count; ++each)
      expected[each] = std::max(expected[each], leak_shares[each] * leak_ * (job.calm ? 0.4 : 1));
  }
  result.excess = excess_over(levels, expected, limits);
  if (!result.representative) result.expected = noise;
  if (job.met && result.calm && result.representative && leak_ == 0 && measured.rows >= 4) {
    statistics local = job.highest;
    for (const statistics& each : recent_) raise_to(local, each);
    local = expected_from(local, std::max({local[bulk], spread, seen.format.noise}), measured);
    result.excess = std::max(result.excess, excess_over(levels, local, local_limits));
  }

  const double rise = levels[bulk] / carried;
  const double coarse_sums_rise = job.sums ? 1.35 : job.calm ? 1.9 : amplifier_limits[bulk];
  constexpr double calm_step_rise = 1.8, step_rise = 2.5;
  if (follows_the_result(measured) && rise > coarse_sums_rise) {
    result.coarse_sums = true;
    result.excess = std::max(result.excess, rise / coarse_sums_rise);
  }
  result.even_step = is_even(measured) && (measured.tilt < 1.12 || result.coarse_sums) && result.representative &&
                     rise > (job.met && job.calm ? calm_step_rise
                             : result.excess > 1 ? step_rise
                                                 : limits[bulk]);
  if (result.even_step && seen.declared) result.excess = std::max(result.excess, rise / limits[bulk]);
  if (result.even_step && !seen.declared && !result.coarse_sums && may_be_quantised(seen, !job.met)) result.excess = 0;
  // Steps that each stay within the limits must not add up to garbage.
  if (!stepped_ && !result.even_step && !seen.declared && result.representative && leak_ == 0) {
    result.excess = std::max(result.excess, levels[bulk] / std::max(most_noise, 8 * seen.format.noise));
  }
  return result;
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

void noise_model::learn(const observation& seen, const assessment& judged) {
  role& job = roles_[seen.role];
  job.met = true;
  noisy_ = noisy_ || seen.measured.rms > 0;
  stepped_ = stepped_ || judged.even_step || seen.declared || seen.baseline || seen.format.noise > 0.01;
  in_layers_ = in_layers_ || job.count > 1;
  if (!judged.representative) return;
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
