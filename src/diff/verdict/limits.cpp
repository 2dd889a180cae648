#include "diff/verdict/limits.hpp"

#include <algorithm>
#include <cmath>

namespace kernelscope::diagnose {
namespace {

/// With fewer rows than this there is no median to set rough ones aside, so any may be as rough as half the worst.
constexpr std::int64_t rows_for_median = 4;
constexpr double few_rows_share = 0.5;
/// A gain that the inputs have may double, as in a product of two of them.
constexpr double gain_growth = 2;

/// Noise that an operation inherits is independent of its result. Noise from rounding partial sums grows with the
/// result, and is normal, without bias, and the same in every row.
bool follows_the_result(const measurement& measured, const fitted_constants& fitted) {
  constexpr std::int64_t elements_for_tilt = 1024;
  constexpr double nearly_normal = 0.72, even_rows = 1.8;
  const statistics& levels = measured.levels;
  return measured.nonzero >= elements_for_tilt && measured.tilt > fitted.accumulator_tilt &&
         measured.evenness > nearly_normal && levels[worst_row] < even_rows * levels[typical_row] &&
         levels[offset] < ordinary_noise[gain] * levels[typical_row];
}

/// Errors of one size are an offset. Errors in a few small values come from no rounding of the large ones.
bool is_unlike_noise(const measurement& measured, const fitted_constants& fitted) {
  constexpr std::int64_t elements_for_shape = 256;
  const bool avoids_large_values =
      measured.tilt < fitted.least_step_tilt && measured.evenness < fitted.least_step_evenness;
  return measured.nonzero >= elements_for_shape && measured.levels[typical_row] > 0 &&
         (measured.evenness > fitted.most_evenness || avoids_large_values);
}

/// Noise has a gain by chance, the more so the more of it all rows share. A norm shrinks a noisy row by the square of
/// its noise, and a rounded constant is a gain of one rounding.
double gain_limit(const measurement& measured, const expected_noise& own, const statistics& inputs,
                  const fitted_constants& fitted) {
  constexpr double mostly = 0.85;
  const double typical = measured.levels[typical_row];
  const double by_chance = std::max(fitted.chance_gain * typical, fitted.gain_per_offset * measured.levels[offset]);
  const double share = measured.rows < enough_for_statistics ? mostly * typical : std::min(by_chance, mostly * typical);
  const double carried = measured.rows < rows_for_median ? inputs[typical_row] : inputs[gain];
  return std::max({share + typical * typical, gain_growth * carried, own.bias});
}

/// The limits on how the error is spread, given how large it is.
statistics shape_limits(const measurement& measured, const expected_noise& own, const input_noise& inputs,
                        const fitted_constants& fitted) {
  const double typical = std::max(measured.levels[typical_row], own.rounding);
  const double fed = std::min(1.0, fitted.loudest_input * typical / std::max(inputs.levels[typical_row], typical));
  statistics limits{};
  limits[worst_row] = fitted.row_limit;
  limits[worst_column] = fitted.column_limit;
  limits[column_gain] = fitted.column_gain_limit;
  limits[peak] = fitted.peak_limit;
  limits[offset] = fitted.offset_limit;
  for (int each = 0; each < statistic_count; ++each) {
    limits[each] *= std::max(ordinary_noise[each] * typical * (inputs.first_of_role ? fitted.first_spread : 1),
                             fed * inputs.role_growth * inputs.levels[each]);
  }
  limits[worst_row] =
      std::min(limits[worst_row],
               std::max(fitted.gross_row, fitted.typical_limit * std::max(inputs.levels[worst_row], typical)));
  limits[gain] = gain_limit(measured, own, inputs.levels, fitted);
  return limits;
}

double ratio(double level, double limit) { return level > 0 ? level / limit : 0; }

}  // namespace

judgement assess(const measurement& measured, const expected_noise& own, const input_noise& inputs,
                 const fitted_constants& fitted) {
  judgement result{.widened = own.grounds};
  const double carried = std::max(inputs.levels[typical_row], own.rounding);
  const double spread =
      (measured.rows < rows_for_median ? few_rows_share : fitted.spread_share) * inputs.levels[worst_row];
  result.expected = std::max(carried, spread);
  result.widened.add(allowance::uneven_input, spread > carried);

  double growth = fitted.typical_limit * inputs.role_growth;
  if (measured.is_distribution) growth *= fitted.softmax_growth;
  result.widened.add(allowance::amplifying_role, inputs.role_growth > 1 && !inputs.first_of_role);
  result.widened.add(allowance::first_of_role, inputs.first_of_role && inputs.role_growth > 1);
  result.widened.add(allowance::softmax, measured.is_distribution);
  result.limit = std::min(growth * result.expected, inputs.coarse ? gross_error : most_noise);

  const double typical = measured.levels[typical_row];
  const auto hold = [&](double excess, cause otherwise) {
    if (excess > 1) result.wrong = otherwise;
    result.excess = std::max(result.excess, excess);
  };
  hold(ratio(typical, result.limit), typical <= growth * result.expected ? cause::gross : cause::step);
  if (measured.nonzero < enough_for_statistics && measured.ordinary < enough_for_statistics) return result;
  if (follows_the_result(measured, fitted)) {
    hold(ratio(typical, fitted.accumulator_limit * inputs.role_growth * result.expected), cause::accumulator);
  }
  if (is_unlike_noise(measured, fitted)) {
    hold(ratio(measured.levels[worst_row],
               fitted.unlike_noise_limit *
                   std::max(ordinary_noise[worst_row] * result.expected, inputs.levels[worst_row])),
         cause::odd_step);
  }
  statistics limits = shape_limits(measured, own, inputs, fitted);
  limits[zeroed] = fitted.zeroed_limit * std::max(result.expected, inputs.levels[zeroed]);
  if (own.rounding > coarse_rounding) limits[zeroed] = INFINITY;
  if (measured.is_distribution) {
    for (double& limit : limits) limit *= fitted.softmax_growth;
  }
  for (int each = worst_row; each < statistic_count; ++each)
    hold(ratio(measured.levels[each], limits[each]), cause::uneven);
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
  const bool rectified = 10 * rest.nonzero < 9 * rest.ordinary;
  if (rest.unwritten >= least_zeros && rest.levels[peak] > large_value && !rectified) return cause::zeros;
  const double highest =
      rest.run_max * (1 + 2 * seen.format.roundoff + peak_noise * std::max(noise, rest.levels[typical_row]));
  return static_cast<double>(rest.at_run_max) >= least_plateau && rest.reference_max > highest ? cause::plateau
                                                                                               : cause::none;
}

}  // namespace kernelscope::diagnose
