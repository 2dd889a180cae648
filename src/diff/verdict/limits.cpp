#include "diff/verdict/limits.hpp"

#include <algorithm>
#include <cmath>

namespace kernelscope::diagnose {
namespace {

/// With fewer rows than this there is no median to set rough ones aside, so any may be as rough as half the worst.
constexpr std::int64_t rows_for_median = 4;
constexpr double few_rows_share = 0.5;
/// Rounded weights are the same for every row, so an error that spares one has at most this share of their noise.
constexpr double sparing_share = 0.5;
/// The best row of even noise, over the typical one.
constexpr double ordinary_best_row = 0.6;
/// With fewer elements, the evenness and the tilt are a matter of chance.
constexpr std::int64_t elements_for_evenness = 256, elements_for_tilt = 1024;

/// Whether over a tenth of the reference is zero, as after a ReLU. Zeros have no error, so any noise is uneven there.
bool is_rectified(const measurement& measured) { return 10 * measured.nonzero < 9 * measured.ordinary; }

/// Noise that an operation inherits is independent of its result. Noise from rounding partial sums grows with the
/// result, and is normal, without bias, and the same in every row.
bool follows_the_result(const measurement& measured, const fitted_constants& fitted) {
  constexpr double nearly_normal = 0.72, even_rows = 1.8, little_offset = 0.3;
  const statistics& levels = measured.levels;
  return measured.nonzero >= elements_for_tilt && measured.tilt > fitted.accumulator_tilt &&
         measured.evenness > nearly_normal && levels[worst_row] < even_rows * levels[typical_row] &&
         levels[offset] < little_offset * levels[typical_row];
}

/// Errors of one size are an offset. Errors in a few small values come from no rounding of the large ones.
bool is_unlike_noise(const measurement& measured, const fitted_constants& fitted) {
  if (measured.nonzero < elements_for_evenness || measured.levels[typical_row] == 0) return false;
  const bool avoids_large_values = measured.rows >= rows_for_median && measured.tilt < fitted.least_tilt &&
                                   measured.evenness < fitted.least_evenness;
  return 1 - measured.evenness < fitted.least_unevenness || avoids_large_values;
}

/// Weights that have much in common, as the rows of an output head do, turn the noise of a row into one number for all
/// its elements. Unlike an offset, that number is near zero in some rows.
bool has_one_direction(const measurement& measured, const fitted_constants& fitted) {
  return 1 - measured.evenness < fitted.least_unevenness &&
         measured.best_row < ordinary_best_row * measured.levels[typical_row];
}

/// Noise has a gain by chance, the more so the more of it all rows share. A norm shrinks a noisy row by the square of
/// its noise, and a rounded constant is a gain of one rounding.
double gain_limit(const measurement& measured, const expected_noise& own, const statistics& inputs, double expected,
                  const fitted_constants& fitted) {
  // Above this share, the error is a factor and little else.
  constexpr double mostly = 0.85;
  const double shared =
      measured.rows < enough_for_statistics ? INFINITY : fitted.gain_per_offset * measured.levels[offset];
  const double by_chance =
      std::max(std::min(shared, mostly * measured.levels[typical_row]), fitted.chance_gain * expected);
  const double carried = measured.rows < rows_for_median ? inputs[typical_row] : inputs[gain];
  return std::max({by_chance + expected * expected, fitted.gain_growth * carried, own.bias});
}

/// The limits on how the error is spread, given how large it is.
statistics shape_limits(const measurement& measured, const expected_noise& own, const input_noise& inputs,
                        double expected, const fitted_constants& fitted) {
  const double typical = std::max(measured.levels[typical_row], own.rounding);
  const auto usual = [&](statistic which, double level) {
    return std::max(ordinary_noise[which] * level * (inputs.first_of_role ? fitted.first_spread : 1),
                    inputs.role_growth * inputs.levels[which]);
  };
  const double worst_so_far = std::max(inputs.levels[worst_row], ordinary_noise[worst_row] * typical);
  statistics limits{};
  limits.fill(INFINITY);
  limits[worst_row] = std::min(fitted.row_limit * usual(worst_row, typical),
                               std::max(fitted.gross_row, fitted.typical_limit * worst_so_far));
  const double in_columns = std::max(measured.levels[typical_row], fitted.column_share * own.rounding);
  limits[column_gain] = std::max(fitted.column_gain_limit * usual(column_gain, in_columns),
                                 fitted.chance_column_gain * measured.levels[worst_column]);
  limits[peak] = fitted.peak_limit * usual(peak, typical);
  limits[gain] = gain_limit(measured, own, inputs.levels, expected, fitted);
  // A coarse format turns small values into zeros itself, and so does a ReLU of noisy ones.
  if (own.rounding <= coarse_rounding && !is_rectified(measured))
    limits[zeroed] = fitted.zeroed_limit * std::max(expected, inputs.levels[zeroed]);
  return limits;
}

/// How far the median of few rows may exceed that of many. One row alone may be as rough as the worst of many.
double median_by_chance(std::int64_t rows, const fitted_constants& fitted) {
  if (rows >= enough_for_statistics) return 1;
  const double alone = fitted.row_limit * ordinary_noise[worst_row] / fitted.typical_limit;
  return 1 + (alone - 1) / static_cast<double>(std::max<std::int64_t>(rows, 1));
}

}  // namespace

bool follows_position(const measurement& measured, const input_noise& inputs, const fitted_constants& fitted) {
  if (measured.rows < enough_for_statistics || is_rectified(measured)) return false;
  const double typical = measured.levels[typical_row];
  const double best = measured.best_row / std::min(1.0, inputs.best_row_share / ordinary_best_row);
  if (measured.evenness < fitted.channel_evenness) return best < fitted.least_fine_row * typical;
  const double least_row = fitted.least_coarse_row * std::min(1.0, typical / fitted.coarse_noise);
  return typical > fitted.most_from_rounded_keys && best < least_row * typical;
}

judgement assess(const measurement& measured, const expected_noise& own, const input_noise& inputs,
                 const fitted_constants& fitted) {
  judgement result{.widened = own.grounds};
  const bool spares_rows = follows_position(measured, inputs, fitted);
  const bool has_rounded_weights =
      own.grounds.has(allowance::weights_dtype) && !own.grounds.has(allowance::narrow_grid);
  const double rounding = own.rounding * (has_rounded_weights && spares_rows ? sparing_share : 1);
  const double carried = std::max(inputs.levels[typical_row], rounding);
  const double spread_share = measured.rows < rows_for_median ? few_rows_share : fitted.spread_share;
  result.expected = std::max(carried, spread_share * inputs.levels[worst_row]);
  result.widened.add(allowance::uneven_input, result.expected > carried);
  const double by_chance = inputs.are_known ? median_by_chance(measured.rows, fitted) : 1;
  result.widened.add(allowance::few_rows, by_chance > 1);

  // Attention spares its first row too, when it amplifies fine noise. But it is even within the others.
  const bool may_be_attention = result.expected <= fitted.coarse_noise && measured.evenness >= fitted.channel_evenness;
  // A format that is known to be coarse may have a step of its own in each row.
  const bool may_spare_rows = may_be_attention || (own.rounding > coarse_rounding && !has_rounded_weights);
  const double role_growth = may_spare_rows || !spares_rows ? inputs.role_growth : 1;
  result.widened.add(inputs.first_of_role ? allowance::first_of_role : allowance::amplifying_role, role_growth > 1);
  const double plain_limit = fitted.typical_limit * result.expected,
               step = std::max(role_growth, by_chance) * plain_limit;
  result.limit =
      std::min(step, std::clamp(by_chance * plain_limit, most_noise, inputs.coarse ? gross_error : most_noise));

  const statistics& levels = measured.levels;
  const auto hold = [&](double level, double limit, cause otherwise) {
    if (level > limit) result.wrong = otherwise;
    result.excess = std::max(result.excess, ratio(level, limit));
  };
  hold(levels[typical_row], result.limit, levels[typical_row] <= step ? cause::gross : cause::step);
  if (measured.ordinary < enough_for_statistics) return result;
  if (follows_the_result(measured, fitted)) {
    const double usual = std::max(inputs.role_growth, by_chance) * result.expected;
    hold(levels[typical_row], fitted.accumulator_limit * usual, cause::accumulator);
  }
  if (is_unlike_noise(measured, fitted) && !(has_rounded_weights && has_one_direction(measured, fitted))) {
    const double usual_row = std::max(ordinary_noise[worst_row] * result.expected, inputs.levels[worst_row]);
    hold(levels[worst_row], fitted.unlike_noise_limit * by_chance * usual_row, cause::odd_step);
  }
  const statistics limits = shape_limits(measured, own, inputs, result.expected, fitted);
  for (int each = 0; each < statistic_count; ++each) hold(levels[each], limits[each], cause::uneven);
  return result;
}

judgement assess_summary(const measurement& measured, const expected_noise& own, const input_noise& inputs) {
  // Noise builds up to ten roundings, and cancels in a mean. A maximum is one element's, which may be five times that.
  constexpr double built_up = 10, extreme = 5;
  // A change in the moments shows only a random part of the noise, so it varies widely from tensor to tensor.
  constexpr double growth = 5;
  // Summaries of equal values differ this much, as their sums are taken in another order.
  constexpr double summation_noise = 1e-5;
  const bool exact = own.rounding == 0;
  const double moments = exact ? 0 : std::max(built_up * own.rounding, growth * inputs.levels[typical_row]);
  const double extremes = exact ? 0 : std::max(extreme * built_up * own.rounding, growth * inputs.levels[peak]);
  judgement result{.limit = std::clamp(moments, summation_noise, most_noise), .widened = own.grounds};
  result.expected = result.limit;
  result.excess = std::max(ratio(measured.levels[typical_row], result.limit), ratio(measured.levels[peak], extremes));
  if (result.excess > 1) result.wrong = cause::uneven;
  return result;
}

cause hard_check(const observation& seen, double noise) {
  // So many zeros or equal maxima are no accident. The largest value moves by at most a few times the noise.
  constexpr double least_zeros = 8, least_plateau = 4, peak_noise = 3;
  // Quantisation turns small values into zeros. One that is this large a part of its own scale is not small.
  constexpr double large_value = 0.55;
  const measurement& measured = seen.measured;
  if (measured.nonfinite_errors > 0) return cause::nonfinite;
  if (seen.is == observation::kind::discrete) return cause::none;
  if (measured.run_max == 0 && measured.reference_max > 0 && measured.ordinary > 1) return cause::zeros;
  if (seen.incomparable || seen.grid) return cause::none;

  const measurement& rest = seen.rest.value_or(measured);
  // Where a ReLU gives zeros anyway, noise can take a flat patch below it.
  if (rest.unwritten >= least_zeros && rest.levels[peak] > large_value && !is_rectified(rest)) return cause::zeros;
  const double highest =
      rest.run_max * (1 + 2 * seen.format.roundoff + peak_noise * std::max(noise, rest.levels[typical_row]));
  return static_cast<double>(rest.at_run_max) >= least_plateau && rest.reference_max > highest ? cause::plateau
                                                                                               : cause::none;
}

}  // namespace kernelscope::diagnose
