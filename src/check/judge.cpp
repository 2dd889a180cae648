#include "check/judge.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "check/float_verdict.hpp"
#include "check/noise.hpp"
#include "check/survey.hpp"
#include "core/text.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/summarize.hpp"

namespace kernelscope::checking {
namespace {

using ruling = float_verdict::state;

/// A change in one of `many_draws` leaves a deviation of 1 / sqrt(32) of its size.
constexpr double deviations_for_integers = 6;
/// Among so many changes that the draws explain, they may miss one of no greater size.
constexpr std::int64_t explained_per_miss = 100;
/// Rounding to nearest goes towards zero in so many different values in a row once in 2^32 times.
constexpr std::size_t least_truncated = 32;
constexpr double least_truncated_share = 0.99;

std::vector<double> all_values(const session& known, const tensor_view& values) {
  std::vector<double> result(values.size());
  convert(values, view(result.data(), values.shape()).on(device::host()), known.on);
  return result;
}

/// Truncation stays within one step, so it is no larger than noise. But it has one direction, and adds up over layers.
bool is_truncated(const session& known, const tensor_view& expected, const tensor_view& actual) {
  const dtype type = actual.type();
  if (info(type).bits > 16) return false;
  const std::vector<double> exact = spread_sample(known, expected), given = spread_sample(known, actual);
  std::set<double> cut_values;
  double as_if_cut = 0;
  for (std::size_t at = 0; at < exact.size(); ++at) {
    const std::uint64_t nearest = encode(type, exact[at], overflow::saturate);
    const bool rounds_up = std::abs(decode(type, nearest)) > std::abs(exact[at]);
    if (given[at] != decode(type, rounds_up ? nearest - 1 : nearest)) continue;
    ++as_if_cut;
    if (rounds_up) cut_values.insert(given[at]);
  }
  return cut_values.size() >= least_truncated && as_if_cut >= least_truncated_share * static_cast<double>(exact.size());
}

/// Any kernel may overflow where its result nearly does. One of 8 bits is scaled to fill its range.
void skip_if_out_of_range(const session& known, const tensor_view& expected, const tensor_view& actual) {
  const dtype type = actual.type();
  const summary values = summarize(expected, known.on);
  const bool overflows = info(type).bits > 8 && summarize(actual, known.on).finite_count < values.finite_count;
  const double largest = decode(type, detail::largest_finite_code(info(type))) / (overflows ? 2 : 1);
  if (values.max > largest || (values.min < -largest && !is_usual_fill(values.min))) {
    skip_case("the result is near or past the largest {}", info(type).name);
  }
}

class output_judge {
 public:
  output_judge(const session& known, const test_case& which, const tensor_list& inputs, const tensor_list& expected,
               const tensor_list& actual)
      : known_(known),
        expected_(expected),
        actual_(actual),
        noise_(known, which, inputs, expected, actual),
        far_noise_(known, which, inputs, expected, actual, reach_for_choices) {}

  float_verdict judge_float_output(std::size_t at, bool wants_sensitivity) {
    const tensor_view &expected = expected_[at].values.view, &actual = actual_[at].values.view;
    float_verdict verdict = judge_floats(expected, actual, {}, noise_.bias(at), known_.on);
    if (verdict.is == ruling::wrong) skip_if_out_of_range(known_, expected, actual);
    for (const int draws : {few_draws, many_draws}) {
      if (verdict.is != ruling::wrong && !(wants_sensitivity && draws == few_draws)) break;
      const held_view sample = noise_.sample(at, draws);
      verdict = judge_floats(expected, actual, {&sample.view, 1}, noise_.bias(at), known_.on);
    }
    if (verdict.is != ruling::wrong && is_truncated(known_, expected, actual)) {
      return {ruling::wrong, "Its values are cut off towards zero, and not rounded to the nearest.", "", HUGE_VAL};
    }
    return verdict;
  }

  float_verdict judge_integer_output(std::size_t at) {
    const tensor_view &expected = expected_[at].values.view, &actual = actual_[at].values.view;
    const comparison equality = compare(expected, actual, tolerance::exact(), known_.on);
    if (equality.ok()) return {};
    const std::vector<double> exact = all_values(known_, expected), given = all_values(known_, actual);
    const std::vector<double> noisy = all_values(known_, far_noise_.sample(at, many_draws).view);
    const double rounding = is_floating(expected.type()) ? 0.5 : 0;
    std::int64_t explained = 0, open = 0;
    double largest_explained = 0, largest_other = 0;
    for (std::size_t each = 0; each < exact.size(); ++each) {
      const double error = std::abs(given[each] - exact[each]), noise = noisy[each] - exact[each];
      const bool is_explained = error > 0 && !(error > rounding + deviations_for_integers * noise);
      explained += is_explained ? 1 : 0;
      open += is_explained && error > rounding ? 1 : 0;
      double& largest = is_explained ? largest_explained : largest_other;
      largest = std::max(largest, error);
    }
    const std::int64_t others = equality.mismatch_count - explained;
    if (others * explained_per_miss <= explained && largest_other <= largest_explained) {
      return {2 * open > expected.size() ? ruling::undecided : ruling::right};
    }
    const std::string sentence = formatted(
        "It differs from the reference at {} that no rounding of the inputs changes.", counted(others, "element"));
    return {ruling::wrong, sentence, "", HUGE_VAL};
  }

 private:
  const session& known_;
  const tensor_list &expected_, &actual_;
  measured_noise noise_, far_noise_;
};

/// The result's own dtype sets its limits, so a cast that nobody meant would pass without a word.
std::string note_if_coarser(const tensor_list& inputs, const subject_tensor& result) {
  const dtype type = result.values.view.type();
  int fewest_bits = INT32_MAX;
  for (const subject_tensor& each : inputs) {
    const dtype given = each.values.view.type();
    if (is_floating(given)) fewest_bits = std::min<int>(fewest_bits, info(given).bits);
  }
  if (!is_floating(type) || fewest_bits == INT32_MAX || info(type).bits >= fewest_bits) return {};
  return formatted("{} is {}, which is coarser than any input, and is held to that precision.",
                   as_sentence(result.name), info(type).name);
}

outcome wrong_values(const session& known, const subject_tensor& expected, const subject_tensor& actual,
                     const float_verdict& verdict) {
  outcome result = failure("values", formatted("{} is wrong. {}", as_sentence(actual.name), verdict.sentence));
  result.excess = verdict.excess;
  explanation& how = result.how.emplace(explain(expected.values.view, actual.values.view, known.on));
  if (how.pattern == "diffuse" && !verdict.formats.empty() && known.options.precision.empty()) {
    how.guesses.push_back(
        formatted("If the kernel rounds to {} on purpose, say so with `precision`.", verdict.formats));
  }
  return result;
}

}  // namespace

void check_shapes(const tensor_list& expected, const tensor_list& actual) {
  for (std::size_t at = 0; at < expected.size(); ++at) {
    const dims &wanted = expected[at].values.view.shape(), &given = actual[at].values.view.shape();
    if (given == wanted) continue;
    throw failure("outputs", formatted("{} is {}, and the reference gives {}.", as_sentence(actual[at].name),
                                       to_string(given), to_string(wanted)));
  }
}

outcome judge_outputs(const session& known, const test_case& which, const tensor_list& inputs,
                      const tensor_list& expected, const tensor_list& actual, bool wants_sensitivity) {
  check_shapes(expected, actual);
  output_judge judge(known, which, inputs, expected, actual);
  outcome result;
  bool has_judged = which.varied == variation::empty;
  for (std::size_t at = 0; at < expected.size(); ++at) {
    if (expected[at].values.view.size() == 0) continue;
    const float_verdict verdict = is_floating(actual[at].values.view.type())
                                      ? judge.judge_float_output(at, wants_sensitivity)
                                      : judge.judge_integer_output(at);
    if (verdict.is == ruling::wrong) throw wrong_values(known, expected[at], actual[at], verdict);
    if (wants_sensitivity && result.reason.empty()) result.reason = note_if_coarser(inputs, actual[at]);
    if (verdict.is == ruling::undecided && wants_sensitivity) {
      result.reason =
          formatted("{} could not be judged: rounding could give it any values.", as_sentence(actual[at].name));
    }
    has_judged |= verdict.is == ruling::right;
    result.sensitivity = std::max(result.sensitivity, verdict.sensitivity);
  }
  if (!has_judged) skip_case("the result has no finite values that rounding leaves in place");
  return result;
}

}  // namespace kernelscope::checking
