#include "diff/measure/summaries.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/dumps/trace_folder.hpp"

namespace kernelscope::diagnose {
namespace {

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

}  // namespace

bool is_summarised(const tensor_pair& pair) { return recorded(pair.reference_stored) || recorded(pair.run_stored); }

double summary_pair::size() const {
  const double squares = reference.sum_of_squares > 0 ? reference.sum_of_squares : run.sum_of_squares;
  return std::sqrt(squares / static_cast<double>(reference.finite_count)) + std::numeric_limits<double>::min();
}

summary_pair summaries_of(const tensor_pair& pair) {
  const std::optional<summary> kept =
      recorded(pair.run_stored) ? recorded(pair.run_stored) : recorded(pair.reference_stored);
  return {summary_of(*pair.reference_stored, &*kept), summary_of(*pair.run_stored, &*kept)};
}

void observe_summaries(const tensor_pair& pair, bool exact, observation& seen) {
  const summary_pair both = summaries_of(pair);
  const summary &x = both.reference, &y = both.run;
  seen.is = observation::kind::summaries;
  seen.format = inferred_precision(pair.reference_type, pair.run_type, {});
  seen.format.noise = exact ? 0 : std::max({seen.format.noise, noise_of_extremes(x), noise_of_extremes(y)});
  if (!is_floating(x.type) && !is_floating(y.type)) seen.format.noise = 0;
  if (x.count != y.count) seen.structure = observation::misfit::of_values;

  measurement& measured = seen.measured;
  measured.nonfinite_errors = std::abs(x.nan_count - y.nan_count) + std::abs(x.inf_count - y.inf_count);
  measured.both_nonfinite = std::min(x.nan_count, y.nan_count) + std::min(x.inf_count, y.inf_count);
  measured.ordinary = x.finite_count;
  if (x.finite_count == 0 || y.finite_count == 0) return;
  measured.reference_max = std::max(std::abs(x.min), std::abs(x.max));
  measured.run_max = std::max(std::abs(y.min), std::abs(y.max));
  measured.rms = std::max(std::abs(y.mean - x.mean), std::abs(y.stddev - x.stddev)) / both.size();
  measured.levels[typical_row] = measured.levels[worst_row] = measured.rms;
  measured.levels[peak] =
      std::max(std::abs(y.min - x.min), std::abs(y.max - x.max)) / std::max(measured.reference_max, both.size());
}

}  // namespace kernelscope::diagnose
