#include "check/survey.hpp"

#include <algorithm>
#include <cmath>

#include "diff/measure/quantile.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/fill.hpp"
#include "kernelscope/summarize.hpp"

namespace kernelscope::checking {
namespace {

using use = tensor_role::use;

constexpr std::int64_t sample_length = 4096;
/// So many, lest all of them fall where the operation is flat.
constexpr std::int64_t halved_elements = 8;
/// An element of a rotation reaches two results, and one of an optimiser's step three.
constexpr std::int64_t most_local_results = 4;
/// The deviation of normal values, over the median of their sizes.
constexpr double deviation_per_median = 1.48;

/// Without zeros and what stands for minus infinity.
std::vector<double> ordinary_values(const session& known, const tensor_view& values) {
  std::vector<double> sample = spread_sample(known, values);
  std::erase_if(sample, [](double value) { return value == 0 || !std::isfinite(value) || is_usual_fill(value); });
  return sample;
}

double magnitude_of(std::vector<double> values) {
  for (double& value : values) value = std::abs(value);
  return values.empty() ? 0 : deviation_per_median * diagnose::quantile(values, 0.5);
}

/// A broadcast tensor stays as it is, since one of its elements cannot change alone.
bool is_broadcast(const tensor_view& values) {
  for (int axis = 0; axis < values.rank(); ++axis) {
    if (values.strides()[axis] == 0 && values.shape()[axis] > 1) return true;
  }
  return false;
}

bool is_fixed(const session& known, const subject_tensor& input) {
  return std::ranges::count(known.options.fixed, input.place) > 0 || is_broadcast(input.values.view);
}

tensor_role role_from_values(const session& known, const subject_tensor& input) {
  const tensor_view& values = input.values.view;
  tensor_role role;
  if (!is_floating(values.type())) return role;
  const std::vector<double> sample = ordinary_values(known, values);
  role.is_inexact = std::ranges::any_of(sample, [](double value) { return value != std::round(value); });
  role.may_vary = role.is_inexact && info(values.type()).bits >= 16 && !is_fixed(known, input);
  const auto negatives = std::ranges::count_if(sample, [](double value) { return value < 0; });
  role.has_both_signs = negatives > 0 && negatives < std::ssize(sample);
  role.magnitude = magnitude_of(sample);
  return role;
}

/// A reference that closes over weights of the kernel's dtype takes no wider inputs.
void find_widest(session& known, const tensor_list& inputs) {
  std::optional<std::string> first_refusal;
  for (const float_width width : {float_width::f64, float_width::f32, float_width::own}) {
    known.widest = width;
    const subject_answer answer = known.call_reference(inputs, known.for_reference(inputs, width));
    if (!answer.refusal) return;
    first_refusal = first_refusal.value_or(*answer.refusal);
    if (known.subject.has_host_f64_reference()) break;
  }
  skip_case("the reference refused it: {}", first_refusal.value_or(""));
}

/// The reference's answers to other first values of one written tensor.
struct probes {
  bool writes = false, refuses = false;
  /// For each: the written tensors afterwards, in the places of the inputs, and then the results.
  std::vector<std::vector<held_view>> ends;
};

probes probe(const session& known, const tensor_list& inputs, int at) {
  probes found;
  for (const double sign : {0, 1, -1}) {
    std::vector<held_view> passed = known.for_reference(inputs, known.widest);
    const tensor_view target = passed[at].view;
    if (sign != 0 && is_floating(target.type())) fill_uniform(target, sign - 0.5, sign + 0.5, 0, known.on);
    if (sign != 0 && !is_floating(target.type())) fill(target, sign > 0 ? 1 : 0, known.on);
    const held_view before = known.copy(target);
    const subject_answer answer = known.subject.call_reference(passed);
    found.refuses |= answer.refusal.has_value();
    if (answer.refusal) continue;
    found.writes |= !known.are_equal(before.view, target);
    for (const subject_tensor& result : answer.tensors) passed.push_back(result.values);
    found.ends.push_back(std::move(passed));
  }
  return found;
}

void find_use(session& known, const tensor_list& inputs, int at) {
  const probes found = probe(known, inputs, at);
  bool reads = found.refuses;
  for (const std::vector<held_view>& end : found.ends) {
    const std::vector<held_view>& first = found.ends.front();
    reads |= end.size() != first.size();
    for (int each = 0; each < std::ssize(end) && !reads; ++each) {
      const bool is_output = each >= std::ssize(inputs) || (each == at ? found.writes : inputs[each].is_written);
      reads = is_output && !known.are_equal(end[each].view, first[each].view);
    }
  }
  tensor_role& role = known.roles[at];
  role.is_written_by_reference = found.writes;
  role.is = use::scratch;
  if (found.writes) role.is = use::overwritten;
  if (reads) role.is = use::updated;
}

/// A written tensor that the reference leaves alone is scratch memory, unless it stands for a result of the reference.
void find_stand_ins(session& known, const tensor_list& inputs, std::size_t count) {
  if (std::ranges::count(known.roles, use::scratch, &tensor_role::is) == 0) return;
  std::vector<held_view> passed;
  for (const subject_tensor& each : inputs) passed.push_back(known.copy(each.values.view));
  const subject_answer answer = known.subject.call_kernel(passed, known.on, {});
  known.wait_for_kernel(known.on);
  if (answer.refusal) return;
  for (const subject_tensor& output : known.outputs_of(inputs, passed, answer.tensors, count)) {
    if (output.place >= 0 && known.roles[output.place].is == use::scratch)
      known.roles[output.place].is = use::overwritten;
  }
}

void choose_what_varies(session& known, const tensor_list& inputs) {
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    tensor_role& role = known.roles[at];
    const tensor_view& values = inputs[at].values.view;
    if (role.is == use::overwritten && is_fixed(known, inputs[at])) role.is = use::updated;
    if (role.is == use::overwritten || role.is == use::scratch) role.is_inexact = role.may_vary = false;
    if (role.is != use::updated || is_fixed(known, inputs[at]) || !is_floating(values.type())) continue;
    role.is_all_zeros = values.size() > 0 && summarize(values, known.on).zero_count == values.size();
    if (!role.is_all_zeros) continue;
    role.is_inexact = true;
    role.may_vary = info(values.type()).bits >= 16;
    role.magnitude = 1;
  }
  const auto is_signed = [](const tensor_role& role) { return role.may_vary && role.has_both_signs; };
  const bool none_is_signed = std::ranges::none_of(known.roles, is_signed);
  for (tensor_role& role : known.roles) role.may_grow = role.may_vary && (role.has_both_signs || none_is_signed);
}

/// Its randomness would be taken for rounding, and excuse anything.
void refuse_a_random_reference(const session& known, const tensor_list& inputs, const tensor_list& first) {
  const tensor_list second = known.expected_for(inputs);
  for (std::size_t at = 0; at < std::min(first.size(), second.size()); ++at) {
    const tensor_view &once = first[at].values.view, &again = second[at].values.view;
    if (once.shape() != again.shape() || once.size() == 0) continue;
    if (!(compare(once, again, tolerance::exact(), known.on).relative_l2 > most_between_references)) continue;
    skip_case("the reference gives other values on a second call; pass its random numbers or its state as inputs");
  }
}

/// Halves some elements of one input, and counts the results that change.
bool reaches_few_results(const session& known, const tensor_list& inputs, const tensor_list& expected, std::size_t at) {
  std::vector<held_view> passed = known.for_reference(inputs, known.widest);
  const std::int64_t count = passed[at].view.size();
  const tensor_view some = passed[at].view.reshape({count}).slice(0, 0, count, count / halved_elements | 1);
  known.write(some, elementwise_ops::adjustment{.source = collapse(some), .factor = 0.5});
  const tensor_list moved = known.call_reference(inputs, passed).tensors;
  if (moved.size() != expected.size()) return false;
  std::int64_t changed = 0;
  for (std::size_t each = 0; each < moved.size(); ++each) {
    const tensor_view &before = expected[each].values.view, &after = moved[each].values.view;
    if (before.shape() != after.shape()) return false;
    changed += compare(before, after, tolerance::exact(), known.on).mismatch_count;
  }
  return changed > 0 && changed <= most_local_results * some.size();
}

bool is_local(const session& known, const tensor_list& inputs, const tensor_list& expected) {
  const auto size_at = [&](std::size_t at) { return known.roles[at].is_inexact ? inputs[at].values.view.size() : 0; };
  std::int64_t largest = 0;
  for (std::size_t at = 0; at < inputs.size(); ++at) largest = std::max(largest, size_at(at));
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    if (size_at(at) == largest && (largest == 0 || !reaches_few_results(known, inputs, expected, at))) return false;
  }
  return true;
}

void find_aligned_rows(session& known, const tensor_list& inputs, kernel_sizes sizes) {
  const auto is_aligned = [](const subject_tensor& each) {
    const tensor_view& values = each.values.view;
    return values.rank() > 0 && values.shape()[values.rank() - 1] * info(values.type()).bits / 8 % vector_bytes == 0;
  };
  for (auto& [name, value] : sizes.values) value += std::ranges::count(known.free_sizes, name);
  const tensor_list odd = known.subject.make_inputs(sizes, known.options.seed).tensors;
  for (std::size_t at = 0; at < inputs.size(); ++at) {
    known.roles[at].has_aligned_rows = is_aligned(inputs[at]) && (odd.size() != inputs.size() || is_aligned(odd[at]));
  }
}

}  // namespace

std::vector<double> spread_sample(const session& known, const tensor_view& values) {
  if (values.size() == 0) return {};
  const held_view dense = values.is_contiguous() ? held_view{values, nullptr} : known.copy(values);
  // An odd step does not stay in the same columns.
  const std::int64_t step = values.size() / sample_length | 1;
  const tensor_view chosen = dense.view.reshape({values.size()}).slice(0, 0, values.size(), step);
  std::vector<double> sample(chosen.size());
  convert(chosen, view(sample).on(device::host()), known.on);
  return sample;
}

void survey(session& known, const kernel_sizes& typical) {
  const tensor_list inputs = known.make_inputs(typical, seed_of({typical}, known.options.seed)).tensors;
  for (const subject_tensor& each : inputs) {
    if (each.values.view.device().is_gpu()) known.where = each.values.view.device();
    known.roles.push_back(role_from_values(known, each));
    known.names.push_back(each.name);
  }
  find_widest(known, inputs);
  for (int at = 0; at < std::ssize(inputs); ++at) {
    if (!inputs[at].is_written) continue;
    known.roles[at].is = use::updated;
    if (!known.is_backward) find_use(known, inputs, at);
  }
  const tensor_list expected = known.expected_for(inputs);
  if (expected.empty()) skip_case("the reference returns no tensor, and changes no argument that is listed as written");
  refuse_a_random_reference(known, inputs, expected);
  find_stand_ins(known, inputs, expected.size());
  choose_what_varies(known, inputs);
  known.is_local = is_local(known, inputs, expected);
  for (const subject_tensor& output : expected) {
    known.magnitudes.push_back(magnitude_of(ordinary_values(known, output.values.view)));
    const summary values = summarize(output.values.view, known.on);
    known.expects_nan |= values.nan_count > 0;
    known.expects_nonfinite |= values.finite_count < values.count;
  }
  if (known.where.is_gpu() && !known.is_backward) find_aligned_rows(known, inputs, typical);
}

}  // namespace kernelscope::checking
