// How far a NaN spreads differs between right kernels: some multiply by zero what others skip. So only three things are
// wrong. It vanishes from a result that depends on it; it appears in one that does not; or it reaches the other rows
// of a batch.

#include <algorithm>

#include "check/judge.hpp"
#include "check/noise.hpp"
#include "check/trials.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/fill.hpp"
#include "kernelscope/summarize.hpp"

namespace kernelscope::checking {
namespace {

/// An element of so many deviations is the largest or the smallest of any tensor.
constexpr double extreme_deviations = 16;

/// Padding that is a tenth of a tensor is found 97 times in 100.
constexpr int tried_elements = 32;

std::int64_t nans_in(const session& known, const tensor_view& values) { return summarize(values, known.on).nan_count; }

std::int64_t count_in(const session& known, const tensor_list& outputs, std::int64_t summary::* count) {
  std::int64_t total = 0;
  for (const subject_tensor& each : outputs) total += summarize(each.values.view, known.on).*count;
  return total;
}

bool have_equal_values(const session& known, const tensor_list& first, const tensor_list& second) {
  return std::ranges::equal(first, second, [&](const subject_tensor& a, const subject_tensor& b) {
    return known.are_equal(a.values.view, b.values.view);
  });
}

/// Whether a finite value in the place of the NaN makes any difference to the reference.
bool depends_on_element(const session& known, const test_case& which, const tensor_list& inputs) {
  const auto expected_with = [&](double deviations) {
    const tensor_view element = place_of_nan(inputs[which.tensor].values.view, which.varied);
    fill(element, deviations * known.roles[which.tensor].magnitude, known.on);
    return known.expected_for(inputs);
  };
  return !have_equal_values(known, expected_with(extreme_deviations), expected_with(-extreme_deviations));
}

/// Which elements are read may itself hang on a rounding, as of a coordinate or of a router's score.
void skip_if_rounding_decides(const session& known, measured_noise noise, bool expects_nan) {
  for (int draw = 0; draw < many_draws; ++draw) {
    const bool has_nan = count_in(known, noise.next_moved(), &summary::nan_count) > 0;
    if (has_nan != expects_nan) skip_case("rounding decides whether that element is read");
  }
}

outcome check_other_rows(const session& known, const tensor_list& expected, const tensor_list& actual) {
  bool has_independent_rows = false;
  for (std::size_t at = 0; at < expected.size(); ++at) {
    const tensor_view& wanted = expected[at].values.view;
    if (wanted.rank() == 0 || wanted.shape()[0] < 2) continue;
    const auto others = [](const tensor_view& all) { return all.slice(0, 1, all.shape()[0]); };
    if (nans_in(known, wanted) == 0 || nans_in(known, others(wanted)) > 0) continue;
    has_independent_rows = true;
    if (const std::int64_t leaked = nans_in(known, others(actual[at].values.view)); leaked > 0) {
      throw failure("values", formatted("{} has {} NaN in other rows. In the reference it stays in its own row.",
                                        as_sentence(actual[at].name), leaked));
    }
  }
  if (!has_independent_rows) skip_case("the reference does not keep it in one row");
  return outcome();
}

case_inputs inputs_for_nan(const session& known, const test_case& which) {
  if (which.tensor == all_tensors) fail("check_kernel", "a case with NaN must name its tensor, as in \"nan:0\"");
  if (known.expects_nan) skip_case("the reference gives NaN without it");
  return make_case_inputs(known, which);
}

/// A cache that is written keeps the NaN that it was given.
tensor_list without_tensor(tensor_list outputs, int tensor) {
  std::erase_if(outputs, [&](const subject_tensor& each) { return each.place == tensor; });
  return outputs;
}

/// Leaves a NaN in the element if no value there makes a difference to the reference.
bool poison_if_unused(const session& known, const test_case& which, const tensor_list& inputs,
                      const tensor_list& expected, const tensor_view& element) {
  const held_view before = known.copy(element);
  const auto changes_nothing = [&](double value) {
    fill(element, value, known.on);
    return have_equal_values(known, without_tensor(known.expected_for(inputs), which.tensor), expected);
  };
  const double extreme = extreme_deviations * known.roles[which.tensor].magnitude;
  const bool is_unused = changes_nothing(NAN) && changes_nothing(extreme) && changes_nothing(-extreme);
  if (is_unused) {
    fill(element, NAN, known.on);
  } else {
    convert(before.view, element, known.on);
  }
  return is_unused;
}

}  // namespace

outcome try_nan_unused(const session& known, const test_case& which) {
  const case_inputs inputs = inputs_for_nan(known, which);
  const subject_tensor& input = inputs.tensors[which.tensor];
  const tensor_list expected = known.expected_for(inputs.tensors), others = without_tensor(expected, which.tensor);
  if (others.empty()) skip_case("it is the only output");
  const tensor_view all = input.values.view.reshape({input.values.view.size()});
  elementwise_ops::random_bits random(seed_of(which, known.options.seed), 0);
  bool has_unused = false;
  for (int tried = 0; tried < std::min<std::int64_t>(tried_elements, all.size()); ++tried) {
    const auto place = static_cast<std::int64_t>(random.next() % all.size());
    has_unused |= poison_if_unused(known, which, inputs.tensors, others, all.select(0, place));
  }
  if (!has_unused) skip_case("the reference uses each element that was tried");
  const tensor_list actual = call_once(known, which, inputs, expected);
  check_shapes(expected, actual);
  const std::int64_t found = count_in(known, without_tensor(actual, which.tensor), &summary::nan_count);
  if (found == 0) return outcome();
  skip_if_rounding_decides(known, {known, which, inputs.tensors, expected, actual, reach_for_choices},
                           input.is_written);
  throw failure("values", formatted("Its outputs have {} NaN, which leak from {}.", found, input.name));
}

outcome try_nan(const session& known, const test_case& which) {
  const case_inputs inputs = inputs_for_nan(known, which);
  const subject_tensor& input = inputs.tensors[which.tensor];
  if (which.varied == variation::nan_row && input.values.view.rank() < 2) skip_case("{} has no rows", input.name);
  const tensor_list expected = known.expected_for(inputs.tensors);
  const auto has_floats = [](const subject_tensor& each) { return is_floating(each.values.view.type()); };
  if (std::ranges::none_of(expected, has_floats)) skip_case("integers cannot show a NaN");
  const tensor_list actual = call_once(known, which, inputs, expected);
  check_shapes(expected, actual);
  if (which.varied == variation::nan_row) return check_other_rows(known, expected, actual);

  const std::int64_t wanted = count_in(known, expected, &summary::nan_count);
  const std::int64_t found = count_in(known, actual, &summary::nan_count);
  const bool overflows = count_in(known, actual, &summary::inf_count) > count_in(known, expected, &summary::inf_count);
  const auto can_show = [](const subject_tensor& each) {
    return info(each.values.view.type()).specials != special_values::none;
  };
  const bool is_swallowed = wanted > 0 && found == 0 && !overflows && std::ranges::any_of(actual, can_show);
  const bool appears = wanted == 0 && found > 0;
  if (is_swallowed || appears) {
    skip_if_rounding_decides(known, {known, which, inputs.tensors, expected, actual, reach_for_choices}, wanted > 0);
  }
  if (is_swallowed && depends_on_element(known, which, inputs.tensors)) {
    throw failure("values", formatted("It swallows the NaN in {}: its outputs have none, and the reference's have {}.",
                                      input.name, wanted));
  }
  if (appears && !depends_on_element(known, which, inputs.tensors)) {
    throw failure("values", formatted("Its outputs have {} NaN, from an element of {} that the reference does not use.",
                                      found, input.name));
  }
  return outcome();
}

}  // namespace kernelscope::checking
