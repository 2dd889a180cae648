#include "diff/verdict/summaries.hpp"

#include <algorithm>
#include <cmath>

#include "core/format.hpp"
#include "diff/measure/precision.hpp"
#include "io/dumps/trace_folder.hpp"

namespace kernelscope::diagnose {
namespace {

/// Limits, in units of the format's noise. Noise cancels in a mean, but a maximum is one element's.
constexpr double moment_limit = 10, extreme_limit = 50;
/// How far either may rise above those of earlier tensors.
constexpr double growth_limit = 5;
/// Summaries of equal values differ this much, as their sums are taken in another order.
constexpr double summation_noise = 1e-5;

std::optional<summary> recorded(const stored_tensor* tensor) {
  return tensor == nullptr ? std::nullopt : io::stored_summary(*tensor);
}

summary summary_of(const stored_tensor& tensor, const summary* other) {
  if (const std::optional<summary> kept = io::stored_summary(tensor)) return *kept;
  const loaded_tensor loaded = tensor.read();
  tensor_view values = loaded.view;
  // The other side's summary covers only its valid rows.
  if (other != nullptr && other->shape == values.shape() && values.rank() > 0 && other->count < values.size()) {
    values = values.slice(0, 0, other->count / (values.size() / values.shape()[0]));
  }
  return summarize(values);
}

/// The extremes are elements, so they show a narrow format that was widened.
double noise_of_extremes(const summary& side) {
  for (const dtype type : {dtype::bf16, dtype::f16}) {
    const auto fits = [&](double value) { return decode(type, encode(type, value)) == value; };
    const auto whole = [](double value) { return value == std::round(value); };
    if (fits(side.min) && fits(side.max) && !(whole(side.min) && whole(side.max))) return stored_precision(type).noise;
  }
  return 0;
}

explanation explain_change(const summary& x, const summary& y, double size, double limit) {
  const auto near = [&](double a, double b, double scale) { return std::abs(a - b) <= limit * scale; };
  const double factor = std::copysign(std::sqrt(y.sum_of_squares / x.sum_of_squares),
                                      std::abs(x.mean) > 0.2 * size ? x.mean * y.mean : 1);
  const double range = std::max(std::abs(y.min), std::abs(y.max));
  const auto [low, high] = std::minmax({x.min * factor, x.max * factor});
  explanation how{"diffuse"};
  if ((y.zero_count - x.zero_count) * 50 > x.count) {
    how = {"unwritten",
           {formatted("The run has {} zeros in {} elements, and the reference has {}.", y.zero_count, y.count,
                      x.zero_count)}};
  } else if (near(low, y.min, 5 * range) && near(high, y.max, 5 * range) &&
             near(x.mean * factor, y.mean, size * std::abs(factor)) && std::abs(factor - 1) > 5 * limit) {
    how = {"scaled", {formatted("The run's size, mean and range are the reference's times {:.4g}.", factor)}};
    how.evidence["factor"] = factor;
  } else if (near(x.stddev, y.stddev, size) && !near(x.mean, y.mean, size)) {
    how = {"offset", {formatted("The run has the reference's spread, and its mean plus {:.4g}.", y.mean - x.mean)}};
    how.evidence["offset"] = y.mean - x.mean;
  }
  how.measured.push_back(formatted(
      "Mean {:.4g} against the reference's {:.4g}, standard deviation {:.4g} against {:.4g}, and range "
      "{} to {} against {} to {}.",
      y.mean, x.mean, y.stddev, x.stddev, to_string(y.min), to_string(y.max), to_string(x.min), to_string(x.max)));
  return how;
}

}  // namespace

bool is_summarised(const tensor_pair& pair) { return recorded(pair.reference_stored) || recorded(pair.run_stored); }

summary_model::verdict summary_model::judge(const tensor_pair& pair, double noise) {
  const std::optional<summary> kept =
      recorded(pair.run_stored) ? recorded(pair.run_stored) : recorded(pair.reference_stored);
  const summary x = summary_of(*pair.reference_stored, &*kept), y = summary_of(*pair.run_stored, &*kept);
  if (x.count != y.count) {
    return {
        NAN, NAN,
        explanation{"mismatch",
                    {formatted("The run's summary covers {} elements, and the reference's {}.", y.count, x.count)}}};
  }
  if (x.nan_count != y.nan_count || x.inf_count != y.inf_count) {
    explanation how{"nonfinite",
                    {formatted("The run has {} NaN and {} inf, and the reference has {} and {}.", y.nan_count,
                               y.inf_count, x.nan_count, x.inf_count)}};
    how.evidence = {{"nan_count", y.nan_count}, {"inf_count", y.inf_count}};
    return {NAN, NAN, how};
  }
  if (x.finite_count == 0) return {};

  const auto count = static_cast<double>(x.finite_count);
  const double size = std::sqrt((x.sum_of_squares > 0 ? x.sum_of_squares : y.sum_of_squares) / count) + 1e-300;
  const double error = std::max(std::abs(y.mean - x.mean), std::abs(y.stddev - x.stddev)) / size;
  const double extreme =
      std::max(std::abs(y.min - x.min), std::abs(y.max - x.max)) / std::max({std::abs(x.min), std::abs(x.max), size});
  const bool exact = exact_ || (!is_floating(x.type) && !is_floating(y.type));
  if (!exact) format_noise_ = std::max({format_noise_, noise, noise_of_extremes(x), noise_of_extremes(y)});
  const double limit =
      std::max(summation_noise, exact ? 0 : std::max(moment_limit * format_noise_, growth_limit * highest_));
  const double outer_limit = exact ? 0 : std::max(extreme_limit * format_noise_, growth_limit * highest_extreme_);
  if (error > limit || extreme > outer_limit) return {error, limit, explain_change(x, y, size, limit)};
  highest_ = std::max(highest_, error);
  highest_extreme_ = std::max(highest_extreme_, extreme);
  return {error, limit};
}

}  // namespace kernelscope::diagnose
