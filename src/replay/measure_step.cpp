#include "replay/measure_step.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "backend/step_sums.hpp"
#include "diff/measure/precision.hpp"
#include "diff/measure/quantile.hpp"
#include "diff/measure/rows.hpp"
#include "kernelscope/devices.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

/// As in `local_scale`, so that errors have the unit that they have in `diff`.
constexpr double least_row_share = 0.7;
/// Its square has a finite inverse.
constexpr double least_scale = 1e-150;
/// A tensor that is this many times smaller than its dtype's normal values has underflowed, and must not pass.
constexpr double most_underflow = 64;
/// Where a row's noise has few causes, a few samples may miss it. So no lone row is taken to have less noise than this
/// share of the rows stays within.
constexpr double noisy_rows = 0.9;

/// The passes over one step, on whichever device holds it.
class step_passes {
 public:
  step_passes(const step_operands& operands, device where, stream on)
      : step(operands), rows(operands.rows), on_(on), on_gpu_(where.is_gpu()) {
    if (on_gpu_) scope_.emplace(where.index());
  }

  template <class Sums>
  std::vector<Sums> sum_rows() const {
    return on_gpu_ ? gpu::sum_rows<Sums>(step, rows, on_) : cpu::sum_rows<Sums>(step, rows);
  }
  std::vector<step_column_sums> sum_columns() const {
    return on_gpu_ ? gpu::sum_columns(step, rows, on_) : cpu::sum_columns(step, rows);
  }

  step_operands step;
  std::vector<step_row> rows;

 private:
  stream on_;
  bool on_gpu_;
  std::optional<device_guard> scope_;
};

/// Sets each row's scale, and returns the magnitude of a typical row.
double scale_rows(step_passes& passes, std::span<const size_sums> sizes) {
  const auto magnitude_of = [](const size_sums& sums) {
    return sums.nonzero > 0 ? row::deviation_per_magnitude * sums.expected / sums.nonzero : 0;
  };
  std::vector<double> magnitudes;
  double run_magnitude = 0;
  for (const size_sums& sums : sizes) {
    if (sums.nonzero > 0) magnitudes.push_back(magnitude_of(sums));
    run_magnitude = std::max(run_magnitude, sums.actual / static_cast<double>(passes.step.columns));
  }
  const double typical = magnitudes.empty() ? run_magnitude : quantile(magnitudes, 0.5);
  const double least = std::max(least_row_share * typical, least_scale);
  for (std::size_t at = 0; at < sizes.size(); ++at) passes.rows[at].scale = std::hypot(magnitude_of(sizes[at]), least);
  passes.step.smallest_normal = std::min(passes.step.smallest_normal, most_underflow * typical);
  return typical;
}

/// What a mask leaves of a row may be too short to have a level of its own.
double length_of(const step_error_sums& sums, const step_operands& step) {
  return std::max(sums.ordinary, static_cast<double>(std::min(step.columns, enough_for_statistics)));
}

/// Rows that are zero on both sides say nothing of the noise.
bool has_values(const step_error_sums& sums) { return sums.signal_squares > 0 || sums.error_squares > 0; }

/// The noise that this share of the rows stays within.
double row_noise(std::span<const step_error_sums> rows, const step_operands& step, double share) {
  std::vector<double> squares;
  for (const step_error_sums& sums : rows) {
    if (has_values(sums)) squares.push_back(sums.noise_squares / length_of(sums, step));
  }
  return std::sqrt(quantile(squares, share));
}

/// Sets each row's weight too.
void conclude_rows(std::span<const step_error_sums> rows, step_passes& passes, step_measurement& result) {
  measurement& error = result.error;
  const double typical_square = result.noise[typical_row] * result.noise[typical_row];
  const double noisy = row_noise(rows, passes.step, noisy_rows);
  const auto weight_for = [&](double square) { return square > typical_square ? typical_square / square : 1; };
  std::vector<double> levels, gains, evennesses, means;
  for (std::size_t at = 0; at < rows.size(); ++at) {
    const step_error_sums& sums = rows[at];
    if (!has_values(sums)) continue;
    const double length = length_of(sums, passes.step), noise_square = sums.noise_squares / length;
    const double weight = weight_for(noise_square), lone_weight = weight_for(std::max(noise_square, noisy * noisy));
    passes.rows[at].weight = weight;
    levels.push_back(std::sqrt(weight * sums.error_squares / length));
    means.push_back(std::sqrt(weight) * sums.errors / length);
    gains.push_back(sums.signal_squares > 0 ? sums.products * std::sqrt(weight / sums.signal_squares / length) : 0);
    evennesses.push_back(sums.error_squares > 0 ? sums.error_sizes / std::sqrt(sums.error_squares * length) : 0);
    error.levels[worst_row] = std::max(error.levels[worst_row], std::sqrt(lone_weight * sums.error_squares / length));
    error.levels[peak] = std::max(error.levels[peak], std::sqrt(lone_weight * sums.peak_square));
    result.noise[peak] = std::max(result.noise[peak], std::sqrt(weight * sums.noise_peak_square));
  }
  error.rows = std::ssize(levels);
  error.levels[typical_row] = quantile(levels, 0.5);
  error.best_row = quantile(levels, 0);
  error.levels[gain] = std::abs(quantile(gains, 0.5));
  error.mean = std::abs(quantile(means, 0.5));
  error.evenness = quantile(evennesses, 0.5);
}

void conclude_totals(std::span<const step_error_sums> rows, step_measurement& result) {
  step_error_sums all{};
  double compared = 0;
  for (const step_error_sums& sums : rows) {
    all.merge(sums);
    if (has_values(sums)) compared += sums.ordinary;
  }
  measurement& error = result.error;
  error.ordinary = std::llround(all.ordinary);
  error.both_nonfinite = std::llround(all.both_nonfinite);
  error.nonfinite_errors = std::llround(all.nonfinite_errors);
  result.set_aside = std::llround(all.set_aside);
  if (compared == 0) return;
  error.rms = std::sqrt(all.error_squares / compared);
  error.signal = std::sqrt(all.signal_squares / compared);
  if (error.rms > 0 && error.signal > 0) {
    error.tilt = all.product_squares / all.error_squares / (error.signal * error.signal);
  }
}

double worst_column_of(std::span<const step_column_sums> columns, double noise) {
  step_column_sums all{};
  for (const step_column_sums& sums : columns) all.merge(sums);
  if (all.noise_squares == 0) return 0;
  // A few samples may miss a column's noise by chance, so none is taken to have less than the mean.
  const double least = all.noise_squares / static_cast<double>(columns.size());
  double worst = 0;
  for (const step_column_sums& sums : columns) {
    worst = std::max(worst, sums.error_squares / std::max(sums.noise_squares, least));
  }
  return noise * std::sqrt(worst);
}

}  // namespace

step_measurement measure_step(const tensor_view& expected, const tensor_view& actual,
                              std::span<const tensor_view> noise, dtype stored, stream on) {
  step_operands step;
  step.expected = collapse(expected);
  step.actual = collapse(actual);
  for (const tensor_view& sample : noise) step.noise[step.samples++] = collapse(sample);
  step.columns = row_length(expected.shape());
  step.rows = ceil_div(expected.size(), step.columns);
  step.rounding = std::max(stored_precision(stored).noise, stored_precision(expected.type()).noise);
  step.smallest_normal = smallest_normal(stored);
  step_passes passes(step, expected.device(), on);

  step_measurement result;
  const std::vector<size_sums> sizes = passes.sum_rows<size_sums>();
  for (const size_sums& sums : sizes) result.error.nonzero += std::llround(sums.nonzero);
  result.error.magnitude = scale_rows(passes, sizes);
  const std::vector<step_error_sums> rows = passes.sum_rows<step_error_sums>();
  result.noise[typical_row] = row_noise(rows, passes.step, 0.5);
  conclude_rows(rows, passes, result);
  conclude_totals(rows, result);
  result.error.levels[worst_column] = worst_column_of(passes.sum_columns(), result.noise[typical_row]);
  return result;
}

}  // namespace kernelscope::diagnose
