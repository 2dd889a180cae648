#include "check/values.hpp"

#include <algorithm>
#include <cmath>

#include "diff/measure/precision.hpp"
#include "kernelscope/fill.hpp"

namespace kernelscope::checking {
namespace {

/// At 2^-9 a variance is as large as a usual epsilon, and at 2^-20 as the smallest ones. Times 8, activations saturate.
/// Times 128, exponentials overflow in f32 and squares in f16.
constexpr double small_factor = 0x1p-9, tiny_factor = 0x1p-20, wide_factor = 8, large_factor = 128;
/// In deviations. An exponential overflows or vanishes at the first, and a variance cancels in f32 at the second.
constexpr double narrow_offset = 256, wide_offset = 1024;
/// Then all dot products of two inputs are so far below zero that their exponentials vanish.
constexpr double opposed_offset = 8;
/// A running maximum starts from an ordinary value, and no tile is without one.
constexpr std::int64_t first_infinity = 1, between_infinities = 3;

void adjust(const session& known, const tensor_view& values, double factor, double offset = 0) {
  known.write(values, elementwise_ops::adjustment{.source = collapse(values), .factor = factor, .offset = offset});
}

tensor_view first_row(tensor_view values) {
  while (values.rank() > 1) values = values.select(0, 0);
  return values;
}

bool is_first_to_grow(const session& known, std::size_t at) {
  return std::ranges::find(known.roles, true, &tensor_role::may_grow) - known.roles.begin() == static_cast<long>(at);
}

bool vary_all(const session& known, variation id, const tensor_role& role, const tensor_view& values) {
  const double factor = factor_of(id, values.type());
  if (factor != 1) {
    if (factor > 1 && !role.may_grow) return false;
    adjust(known, values, factor);
    return true;
  }
  if (!role.has_both_signs) return false;
  const double offset = role.magnitude * (info(values.type()).bits > 16 ? wide_offset : narrow_offset);
  adjust(known, values, 1, id == variation::above ? offset : -offset);
  return true;
}

bool vary_first_row(const session& known, variation id, const tensor_view& values) {
  if (values.rank() == 0) return false;
  const tensor_view row = first_row(values);
  switch (id) {
    case variation::zero_row:
      fill(row, 0, known.on);
      return true;
    case variation::masked_row:
      fill(row, -HUGE_VAL, known.on);
      return true;
    case variation::minus_infinity:
      fill(row.slice(0, first_infinity, row.size(), between_infinities), -HUGE_VAL, known.on);
      return row.size() > first_infinity;
    default:
      adjust(known, row, large_factor);
      return row.size() < values.size();
  }
}

/// False if the variation leaves this tensor as it is.
bool vary(const session& known, const test_case& which, std::size_t at, const tensor_view& values) {
  const tensor_role& role = known.roles[at];
  if (!role.may_vary || !which.applies_to(at) || values.size() == 0) return false;
  switch (which.varied) {
    case variation::zero_row:
    case variation::masked_row:
    case variation::minus_infinity:
    case variation::outlier_row:
      return is_first_to_grow(known, at) && vary_first_row(known, which.varied, values);
    case variation::opposed: {
      const auto is_signed = [](const tensor_role& each) { return each.may_vary && each.has_both_signs; };
      if (!is_signed(role) || std::ranges::count_if(known.roles, is_signed) < 2) return false;
      adjust(known, values, 1, (is_first_to_grow(known, at) ? 1 : -1) * opposed_offset * role.magnitude);
      return true;
    }
    case variation::nan_unused:  // Its trial finds the places.
      return true;
    case variation::nan:
    case variation::nan_last:
    case variation::nan_row:
      fill(place_of_nan(values, which.varied), NAN, known.on);
      return true;
    default:
      return vary_all(known, which.varied, role, values);
  }
}

case_inputs copy_given(const session& known, const kernel_sizes& sizes, std::uint64_t seed) {
  subject_answer made = known.make_inputs(sizes, seed);
  case_inputs inputs{made.tensors, made.tensors, std::move(made.other_arguments)};
  for (std::size_t at = 0; at < inputs.tensors.size(); ++at) {
    held_view& values = inputs.tensors[at].values;
    values = known.copy(values.view);
    // Positive, since it may be a sum of squares.
    if (known.roles[at].is_all_zeros) fill_uniform(values.view, 0.5, 1.5, seed + at, known.on);
  }
  return inputs;
}

}  // namespace

double factor_of(variation id, dtype type) {
  switch (id) {
    case variation::small:
      return small_factor;
    case variation::tiny:
      return std::max(tiny_factor, diagnose::smallest_normal(type));
    case variation::wide:
      return wide_factor;
    case variation::large:
      return large_factor;
    default:
      return 1;
  }
}

tensor_view place_of_nan(const tensor_view& values, variation id) {
  tensor_view element = values;
  if (id == variation::nan_row && element.rank() > 1) element = element.select(0, 0);
  while (element.rank() > 0) {
    const std::int64_t length = element.shape()[0];
    element = element.select(0, id == variation::nan_last ? length - 1 : length / 2);
  }
  return element;
}

case_inputs make_case_inputs(const session& known, const test_case& which) {
  case_inputs inputs = copy_given(known, which.sizes, seed_of(which, known.options.seed));
  if (!changes_values(which.varied)) return inputs;
  bool changed = false;
  for (std::size_t at = 0; at < inputs.tensors.size(); ++at) {
    changed |= vary(known, which, at, inputs.tensors[at].values.view);
  }
  if (!changed) skip_case("no input may have such values");
  return inputs;
}

tensor_list earlier_values(const session& known, const test_case& which, const case_inputs& inputs) {
  const std::uint64_t seed = seed_of(which, known.options.seed);
  case_inputs earlier = copy_given(known, which.sizes, seed + 1);
  known.make_inputs(which.sizes, seed);
  const auto shape_of = [](const subject_tensor& each) { return each.values.view.shape(); };
  const bool is_same_call = earlier.other_arguments == inputs.other_arguments &&
                            std::ranges::equal(earlier.tensors, inputs.tensors, {}, shape_of, shape_of);
  for (std::size_t at = 0; at < inputs.tensors.size(); ++at) {
    held_view& values = earlier.tensors[at].values;
    const bool is_fixed = std::ranges::count(known.options.fixed, inputs.tensors[at].place) > 0;
    if (!is_same_call || is_fixed) values = known.copy(inputs.tensors[at].values.view);
    // The user's inputs may not depend on the seed.
    if (known.roles[at].may_vary) adjust(known, values.view, 0.5);
  }
  return std::move(earlier.tensors);
}

}  // namespace kernelscope::checking
