#include "diff/verdict/local.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "diff/measure/quantile.hpp"
#include "diff/verdict/limits.hpp"

namespace kernelscope::diagnose {
namespace {

// The samples round every operand and every result, so a right kernel has at most their noise, give or take chance.

/// A typical row may have twice the noise: that of four times as many roundings.
constexpr double typical_limit = 2;
/// All of a row may share one rounding, as of a norm's factor. The worst rounding is 2.4 typical ones, and there may be
/// two.
constexpr double row_limit = 3.4;
/// A column's weights are rounded alike for all rows. The worst of many columns has 4 times the typical error from
/// that.
constexpr double column_limit = 4;
/// How far one element may exceed the largest of the samples, and the noise of a typical row.
constexpr double peak_limit = 6, peak_over_typical = 16;
/// The same for a lone element in a row or a column. The root mean square of n has 1 / sqrt(n) of this.
constexpr double lone_element = 12;
/// A gain or a mean error is a share of the noise that all rows have in common, which chance keeps below this.
constexpr double shared_limit = 0.5;
/// With fewer rows there is no median to take, and all of their noise may be a gain.
constexpr std::int64_t local_rows_for_median = 8;

/// Noise from quantised operands is normal, has no gain or mean, and does not grow with the result as an accumulator's
/// does. Outliers make it this much larger in some rows and columns.
constexpr double least_evenness = 0.5, most_evenness = 0.93, most_shared = 0.3, most_tilt = 1.19, most_spread = 3;
/// How much more of it one layer may have than the median of its role.
constexpr double most_above_peers = 4;

double limit_for(double usual, double elements) { return std::max(usual, lone_element / std::sqrt(elements)); }

/// The largest ratio of the worst row, column and element to their limits.
double uneven_excess(const measurement& measured, double noise, double noise_peak) {
  const auto rows = static_cast<double>(measured.rows);
  const double columns = static_cast<double>(measured.ordinary) / rows;
  const statistics& levels = measured.levels;
  return std::max({ratio(levels[worst_row], limit_for(row_limit, columns) * noise),
                   ratio(levels[worst_column], limit_for(column_limit, rows) * noise),
                   ratio(levels[peak], std::max(peak_limit * noise_peak, peak_over_typical * noise))});
}

/// The same for the gain and the mean, which stand out of noise that hides the error itself.
double shared_excess(const measurement& measured, double noise, double bias) {
  if (measured.rows < local_rows_for_median) return 0;
  const double limit =
      std::max(limit_for(shared_limit, static_cast<double>(measured.nonzero)) * noise, bias * measured.signal);
  return ratio(std::max(measured.levels[gain], measured.mean), limit);
}

judgement judge_floats(const measurement& measured, const expected_noise& own) {
  const double noise = (*own.measured)[typical_row], level = measured.levels[typical_row];
  judgement result{.expected = noise, .widened = own.grounds};
  if (measured.rows == 0) return result;
  // With few rows, the typical one may be the worst.
  const double usual = measured.rows < local_rows_for_median ? row_limit : typical_limit;
  const double limit = limit_for(usual, static_cast<double>(measured.ordinary)) * noise;
  result.limit = std::min(limit, most_noise);
  // A result that is all cancellation, such as a gradient that is zero in theory, can be neither right nor wrong.
  if (level > most_noise && level <= limit) return {.is = status::unchecked, .widened = own.grounds};

  const double even = ratio(level, result.limit);
  const double uneven =
      std::max(uneven_excess(measured, noise, (*own.measured)[peak]), shared_excess(measured, noise, own.bias));
  result.excess = std::max(even, uneven);
  if (uneven > 1) result.wrong = cause::uneven;
  if (even > 1) result.wrong = level > most_noise ? cause::gross : cause::step;
  if (result.wrong == cause::step && measured.tilt > most_tilt && measured.levels[gain] < most_shared * level) {
    result.wrong = cause::accumulator;
  }
  return result;
}

judgement judge_step(const observation& seen, const expected_noise& own) {
  const measurement& measured = seen.measured;
  judgement result{.widened = own.grounds};
  if (seen.is == observation::kind::floats) result = judge_floats(measured, own);
  if (seen.is == observation::kind::discrete && seen.differing.count > 0) result.wrong = cause::unequal;
  if (measured.nonfinite_errors > 0) result.wrong = cause::nonfinite;
  if (seen.structure != observation::misfit::none) result.wrong = cause::misfit;
  if (result.wrong != cause::none) {
    result.is = status::fault;
  } else if (measured.ordinary == 0) {
    result = {.is = status::unchecked, .unsure = measured.both_nonfinite > 0 ? doubt::gap : doubt::none};
  }
  return result;
}

/// Whether operands in a format that nobody declared could have made the error.
bool looks_quantised(const measurement& measured, const expected_noise& own, const judgement& judged) {
  if (judged.wrong != cause::step && judged.wrong != cause::uneven && judged.wrong != cause::accumulator) return false;
  const double level = measured.levels[typical_row];
  if (level > own.most_undeclared || level <= judged.expected) return false;
  const double shared = limit_for(most_shared, static_cast<double>(measured.nonzero)) * level;
  // A column with a scale of its own has the noise of its largest weight, which may be far above all others.
  measurement rest = measured;
  const double column = measured.levels[worst_column];
  if (column <= most_noise) rest.levels[worst_column] = 0;
  const double noise_peak = std::max(level / judged.expected * (*own.measured)[peak], column / most_spread);
  return measured.evenness >= least_evenness && measured.evenness <= most_evenness &&
         std::max(measured.levels[gain], measured.mean) <= shared &&
         uneven_excess(rest, level, noise_peak) <= most_spread;
}

/// A format is used in most layers of a role, or in a lone operation beside such a role. A bug comes in one layer.
void excuse_undeclared_formats(std::span<const observation> seen, std::span<const expected_noise> noise,
                               const std::vector<int>& roles, std::vector<judgement>& judged) {
  struct role_survey {
    std::size_t members = 0;
    std::vector<std::size_t> noisy;
    std::vector<double> levels;

    bool is_mostly_noisy() const { return noisy.size() >= 2 && 2 * noisy.size() > members; }
  };
  std::map<int, role_survey> surveys;
  for (std::size_t at = 0; at < seen.size(); ++at) {
    role_survey& role = surveys[roles[at]];
    ++role.members;
    if (!looks_quantised(seen[at].measured, noise[at], judged[at])) continue;
    role.noisy.push_back(at);
    role.levels.push_back(seen[at].measured.levels[typical_row]);
  }
  double most_in_run = 0;
  for (auto& [number, role] : surveys) {
    if (role.is_mostly_noisy()) most_in_run = std::max(most_in_run, quantile(role.levels, 0.5));
  }
  for (auto& [number, role] : surveys) {
    const double usual = role.is_mostly_noisy() ? quantile(role.levels, 0.5) : most_in_run;
    for (const std::size_t at : role.noisy) {
      if (seen[at].measured.levels[typical_row] > most_above_peers * usual) continue;
      judgement& step = judged[at];
      step = {.unsure = doubt::step, .expected = step.expected, .limit = step.limit, .widened = step.widened};
      step.widened.add(allowance::undecided_step);
    }
  }
}

}  // namespace

std::vector<judgement> judge_local(std::span<const observation> seen, std::span<const expected_noise> noise,
                                   const std::vector<int>& roles) {
  std::vector<judgement> judged;
  judged.reserve(seen.size());
  for (std::size_t at = 0; at < seen.size(); ++at) judged.push_back(judge_step(seen[at], noise[at]));
  excuse_undeclared_formats(seen, noise, roles, judged);
  return judged;
}

std::vector<bool> may_quantise_inputs(std::span<const quantised_product> products) {
  // A witness would be far noisier with quantised inputs, and has no more than the plain noise.
  constexpr double far_noisier = 2, no_more = 1.2;
  constexpr int least_witnesses = 4, witnesses_per_exception = 4;
  const auto is_plain = [](const quantised_product& each) {
    // Decode steps may have had another kernel than the prompt, and be few among its rows.
    return each.error <= no_more * each.plain_noise && each.worst_row <= row_limit * each.plain_noise;
  };
  int witnesses = 0, exceptions = 0;
  // Engines choose a kernel by the number of rows, so witnesses say nothing of a product with fewer.
  std::int64_t fewest_rows = INT64_MAX;
  std::map<int, int> plain_of_role;
  for (const quantised_product& each : products) {
    if (is_plain(each) && each.quantised_noise >= far_noisier * each.plain_noise) {
      ++witnesses;
      fewest_rows = std::min(fewest_rows, each.rows);
    }
    exceptions += is_plain(each) ? 0 : 1;
    plain_of_role[each.role] += is_plain(each) ? 1 : -1;
  }
  const bool mostly_plain = witnesses >= std::max(least_witnesses, witnesses_per_exception * exceptions);
  std::vector<bool> may;
  for (const quantised_product& each : products)
    may.push_back(!mostly_plain || plain_of_role[each.role] < 0 || each.rows < fewest_rows);
  return may;
}

}  // namespace kernelscope::diagnose
