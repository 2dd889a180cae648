#include "check/noise.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "check/values.hpp"
#include "diff/measure/precision.hpp"
#include "kernelscope/fill.hpp"

namespace kernelscope::checking {
namespace {

using diagnose::smallest_normal;
using diagnose::stored_precision;

/// A longer sum in one chain is a fault of its own.
constexpr double most_terms = 65536;
/// The noise of f32 without sums, in roundoffs. The fast forms of exp, log and division are up to four off.
constexpr double local_roundings = 3;
/// Besides its result, a kernel may round two intermediates that no move of its inputs stands for, such as a norm's
/// factor and its product with a weight.
constexpr double intermediate_roundings = std::numbers::sqrt2;
/// The reference in f32 is one draw of one order of work, so another may be twice as far off.
constexpr double f32_weight = 2;
/// In the kernel's own precision a reference may have the very fault that is looked for, such as angles or sums in 16
/// bits. So it can widen the noise only so far. A backward pass works from rounded results, which no moved input
/// stands for, so there it counts in full.
constexpr double most_own = 3, most_own_backward = 1e30;
/// Changed values may give all rows the same roundings, which then add up instead of averaging out. As for a lone row,
/// that is up to three times the typical noise.
constexpr double changed_values_margin = 3;

/// A row of zeros is all ties, which a kernel may break either way. So much breaks them in f64, and changes no value.
constexpr double tie_breaker = 0x1p-40;
/// The variance of one element is zero however it moves. A norm then divides the rounding by the root of its epsilon.
constexpr double lone_element_gain = 256;

bool has_rows_of_one(const tensor_list& inputs) {
  const auto largest = std::ranges::max_element(inputs, {}, [](const auto& each) { return each.values.view.size(); });
  if (largest == inputs.end() || largest->values.view.rank() == 0) return false;
  return largest->values.view.shape()[largest->values.view.rank() - 1] == 1;
}

/// Nothing computes in fewer than 16 bits.
dtype coarsest_arithmetic(const tensor_list& inputs, const tensor_list& outputs) {
  std::optional<dtype> coarsest;
  for (const tensor_list* list : {&inputs, &outputs}) {
    for (const subject_tensor& each : *list) {
      const dtype type = each.values.view.type();
      if (!is_floating(type) || info(type).bits < 16) continue;
      if (!coarsest || info(type).mantissa_bits < info(*coarsest).mantissa_bits) coarsest = type;
    }
  }
  return coarsest.value_or(dtype::f32);
}

/// A sum runs along an axis, or over all the elements that one result stands for.
double longest_sum(const tensor_list& inputs, const tensor_list& outputs, bool is_local) {
  std::int64_t terms = 1;
  for (const subject_tensor& input : inputs) {
    for (const std::int64_t length : input.values.view.shape()) terms = std::max(terms, is_local ? 1 : length);
    for (const subject_tensor& output : outputs) {
      terms = std::max(terms, input.values.view.size() / std::max<std::int64_t>(output.values.view.size(), 1));
    }
  }
  return std::min(static_cast<double>(terms), most_terms);
}

}  // namespace

measured_noise::measured_noise(const session& known, const test_case& which, const tensor_list& inputs,
                               const tensor_list& expected, const tensor_list& actual, double reach)
    : known_(known),
      case_(which),
      inputs_(inputs),
      expected_(expected),
      actual_(actual),
      reach_(reach),
      arithmetic_(coarsest_arithmetic(inputs, actual)),
      terms_(longest_sum(inputs, actual, known.is_local)) {
  if (!known.options.precision.empty()) declared_ = diagnose::parse_precision(known.options.precision).noise;
}

double measured_noise::usual_noise(dtype type) const {
  const diagnose::precision format = stored_precision(type);
  return known_.is_local ? std::min(format.noise, local_roundings * format.roundoff) : format.noise;
}

double measured_noise::noise_of(dtype type) const {
  const double noise = std::max(usual_noise(info(type).bits >= 16 ? type : arithmetic_), declared_);
  if (info(type).bits < 32) return noise;
  // Each partial sum has half of the terms on average, and is rounded by half the roundoff.
  return std::max(noise, stored_precision(type).roundoff / 2 * std::sqrt(terms_ / 2));
}

double measured_noise::bias(std::size_t output) const {
  const dtype type = actual_[output].values.view.type();
  const double roundoff = stored_precision(info(type).bits > 16 ? type : arithmetic_).roundoff;
  // The gradient of a loss is one more factor that all elements share.
  const double factors = known_.is_backward ? 2 : 1;
  // Tensor cores cut off the bits that a declared format lacks, in both operands.
  const double gain = std::max(factors * roundoff, 2 * declared_);
  return changes_values(case_.varied) ? changed_values_margin * gain : gain;
}

tensor_list measured_noise::outputs_for(const std::vector<held_view>& copies) const {
  subject_answer answer = known_.call_reference(inputs_, copies);
  const auto is_alike = [](const subject_tensor& a, const subject_tensor& b) {
    return a.values.view.shape() == b.values.view.shape() && a.values.view.device() == b.values.view.device();
  };
  if (answer.refusal || !std::ranges::equal(answer.tensors, expected_, is_alike)) return expected_;
  return std::move(answer.tensors);
}

tensor_list measured_noise::outputs_in(float_width width) const {
  const auto is_narrower = [&](const subject_tensor& input) {
    const dtype own = input.values.view.type();
    const float_width wider = width == float_width::own ? float_width::f32 : float_width::f64;
    return known_.type_for_reference(own, width) != known_.type_for_reference(own, wider);
  };
  const bool is_new = width > known_.widest && std::ranges::any_of(inputs_, is_narrower);
  if (!is_new || known_.subject.has_host_f64_reference()) return expected_;
  return outputs_for(known_.for_reference(inputs_, width));
}

std::vector<held_view> measured_noise::moved_inputs() const {
  std::vector<held_view> copies = known_.for_reference(inputs_, known_.widest);
  for (std::size_t at = 0; at < copies.size(); ++at) {
    if (!known_.roles[at].is_inexact) continue;
    const dtype own = inputs_[at].values.view.type();
    const tensor_view& values = copies[at].view;
    if (info(values.type()).bits < 16) continue;
    // A move of less than a step would be rounded away, where the reference takes no wider dtype.
    const double step = 2 * stored_precision(values.type()).roundoff;
    known_.write(values,
                 elementwise_ops::adjustment{
                     .source = collapse(values),
                     .largest_move = reach_ * std::max(std::numbers::sqrt3 * noise_of(own), step),
                     .least_size = info(own).bits >= 16 ? smallest_normal(own) : 0,
                     .move_of_zero = case_.varied == variation::zero_row ? tie_breaker * known_.roles[at].magnitude : 0,
                     .seed = seed_of(case_, known_.options.seed) + draws_ * copies.size() + at});
  }
  return copies;
}

tensor_list measured_noise::next_moved() {
  ++draws_;
  return outputs_for(moved_inputs());
}

void measured_noise::draw() {
  const tensor_list moved = next_moved();
  for (std::size_t at = 0; at < moved.size(); ++at) {
    const tensor_view& squares = squared_moves_[at].view;
    known_.write(squares, elementwise_ops::added_move{collapse(squares), collapse(expected_[at].values.view),
                                                      collapse(moved[at].values.view)});
  }
}

double measured_noise::least_noise(std::size_t output) const {
  const dtype type = actual_[output].values.view.type();
  // A result may be small because ordinary values cancel in it, and then keeps their noise: that of f32 in a forward
  // pass, and that of the saved results in a backward one.
  const double scale = case_.varied == variation::tiny ? 1 : factor_of(case_.varied, type);
  const dtype wide = arithmetic_ == dtype::f64 ? dtype::f64 : dtype::f32;
  const double lone = has_rows_of_one(inputs_) ? lone_element_gain * usual_noise(wide) : 0;
  const double cancelled =
      std::max(lone, usual_noise(known_.is_backward ? arithmetic_ : wide)) * known_.magnitudes[output] * scale;
  // Processors may flush the subnormal numbers of f32 and bf16 to zero, and keep those of narrower ranges.
  const double lost_share = info(type).exponent_bits >= 8 ? 1 : stored_precision(type).noise;
  return std::max(cancelled, lost_share * smallest_normal(type));
}

held_view measured_noise::sample(std::size_t output, int draws) {
  if (squared_moves_.empty()) {
    for (const subject_tensor& each : expected_) {
      squared_moves_.push_back(known_.allocate(dtype::f64, each.values.view.shape(), each.values.view.device()));
      fill(squared_moves_.back().view, 0, known_.on);
    }
    in_f32_ = outputs_in(float_width::f32);
    in_own_precision_ = outputs_in(float_width::own);
  }
  while (draws_ < draws) draw();

  const tensor_view& expected = expected_[output].values.view;
  elementwise_ops::noise_sample noise{.expected = collapse(expected),
                                      .squared_moves = collapse(squared_moves_[output].view),
                                      .per_draw = 1.0 / draws_,
                                      .in_f32 = collapse(in_f32_[output].values.view),
                                      .in_own_precision = collapse(in_own_precision_[output].values.view),
                                      .f32_weight = f32_weight,
                                      .most_own = known_.is_backward ? most_own_backward : most_own};
  if (const dtype type = actual_[output].values.view.type(); is_floating(type)) {
    noise.own_rounding = stored_precision(arithmetic_).noise;
    noise.relative = noise_of(type) * (info(type).bits < 32 ? intermediate_roundings : 1);
    noise.absolute = least_noise(output);
    noise.margin = changes_values(case_.varied) ? changed_values_margin : 1;
  }
  held_view result = known_.allocate(dtype::f64, expected.shape(), expected.device());
  known_.write(result.view, noise);
  return result;
}

}  // namespace kernelscope::checking
