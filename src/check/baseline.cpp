// `compare` knows only dtypes. A baseline shows how much noise the operation itself has.

#include <algorithm>
#include <cmath>

#include "backend/placement.hpp"
#include "check/float_verdict.hpp"
#include "core/format.hpp"
#include "diff/measure/precision.hpp"
#include "kernelscope/check_subject.hpp"
#include "kernelscope/summarize.hpp"
#include "tensor/writer.hpp"

namespace kernelscope {
namespace {

/// In default limits on the L2 error. It was chosen, not measured, and decides only whether a failure gets a hint.
constexpr double most_rounding_l2 = 8;
/// The baseline is one draw of one order of work, so a right kernel may be twice as far off.
constexpr double baseline_weight = 2;

/// In relative L2. A baseline that is further off would excuse real faults.
constexpr double most_baseline_error = 0.1;
constexpr const char* too_far = "The baseline is itself too far from the expected values to judge by.";

}  // namespace

bool detail::could_be_rounding(const comparison& failed, const tensor_view& expected, stream on) {
  if (failed.nonfinite_count > 0 || !(failed.relative_l2 <= most_rounding_l2 * failed.relative_l2_limit)) return false;
  if (!is_floating(failed.run_type) || std::isinf(failed.relative_l2_limit)) return false;
  const summary values = summarize(expected, on);
  return failed.max_absolute.error <= failed.rtol * std::max<double>(values.max, -values.min);
}

std::string detail::why_baseline_does_not_excuse(const comparison& failed, const tensor_view& actual,
                                                 const tensor_view& expected, const tensor_view& baseline, stream on) {
  if (failed.nonfinite_count > 0) return "No baseline excuses NaN or infinity.";
  if (!is_floating(actual.type())) return "No baseline excuses integers that differ.";
  if (info(baseline.type()).bits < info(actual.type()).bits) {
    return formatted("A baseline in {} excuses no result in {}.", info(baseline.type()).name, info(actual.type()).name);
  }
  if (compare(expected, baseline, on).relative_l2 > most_baseline_error) return too_far;
  const tensor_view wanted = ready_to_read("assert_close", expected, on);
  std::optional<device_guard> scope;
  if (wanted.device().is_gpu()) scope.emplace(wanted.device().index());
  const memory where = wanted.device().is_gpu() ? memory::device : memory::host;
  const buffer given(where, actual, {}, on), other(where, baseline, {}, on), sample(where, dtype::f64, wanted.shape());
  const layout values = collapse(wanted);
  writer("assert_close", sample, {}, on)
      .write(elementwise_ops::noise_sample{.expected = values,
                                           .squared_moves = values,
                                           .in_f32 = collapse(other),
                                           .in_own_precision = values,
                                           .f32_weight = baseline_weight});
  const double bias = diagnose::stored_precision(actual.type()).roundoff;
  const checking::float_verdict verdict = checking::judge_floats(wanted, given, {&sample.view(), 1}, bias, on);
  if (verdict.is == checking::float_verdict::state::undecided) return too_far;
  return verdict.sentence.empty() ? "" : "The baseline does not excuse it. " + verdict.sentence;
}

std::string why_not_close(const tensor_view& actual, const tensor_view& expected, const tensor_view& baseline,
                          stream on) {
  if (baseline.shape() != expected.shape()) {
    fail("assert_close", "the baseline is {}; expected {}", to_string(baseline.shape()), to_string(expected.shape()));
  }
  if (actual.shape() != expected.shape()) {
    return formatted("FAILED: the shape is {}; expected {}", to_string(actual.shape()), to_string(expected.shape()));
  }
  const comparison result = compare(expected, actual, on);
  if (result.ok()) return {};
  if (result.count == 0) return to_string(result);
  const std::string why = detail::why_baseline_does_not_excuse(result, actual, expected, baseline, on);
  return why.empty() ? why : formatted("{}\n{}\n{}", to_string(result), why, to_string(explain(expected, actual, on)));
}

}  // namespace kernelscope
