#include "check/trials.hpp"

#include "check/judge.hpp"
#include "kernelscope/summarize.hpp"

namespace kernelscope::checking {
namespace {

/// Where the reference has no finite answer to inputs that we made up, right kernels differ.
void skip_unless_defined(const session& known, const tensor_list& expected, bool allows_infinity = false) {
  for (const subject_tensor& output : expected) {
    const summary values = summarize(output.values.view, known.on);
    if (values.nan_count > 0) skip_case("the reference gives NaN");
    if (values.inf_count > 0 && !allows_infinity) skip_case("the reference gives infinity");
  }
}

/// An operation that takes some -inf as a mask may mean to give -inf for a row of them, as a log of a sum does.
bool takes_masks(const session& known, const kernel_sizes& sizes) try {
  skip_unless_defined(known, known.expected_for(make_case_inputs(known, {sizes, variation::minus_infinity}).tensors));
  return true;
} catch (const outcome& ended) {
  if (ended.is == outcome::state::failed) throw;
  return false;
}

/// On a device, an index into an empty axis would crash the reference instead of being refused.
void skip_if_indices_remain(const session& known, const tensor_list& inputs) {
  for (const subject_tensor& each : inputs) {
    const tensor_view& values = each.values.view;
    const bool may_be_indices = !is_floating(values.type()) && info(values.type()).bits >= 32 && !each.is_written;
    if (known.where.is_gpu() && may_be_indices && values.size() > 0) skip_case("{} may index nothing", each.name);
  }
}

outcome try_once(const session& known, const test_case& which, bool wants_sensitivity) {
  const bool allows_infinity = which.varied == variation::masked_row && takes_masks(known, which.sizes);
  const case_inputs inputs = make_case_inputs(known, which);
  if (which.varied == variation::empty) skip_if_indices_remain(known, inputs.tensors);
  // The reference goes first: what it refuses may not be safe to give to the kernel.
  const tensor_list expected = known.expected_for(inputs.tensors);
  const bool is_made_up = changes_values(which.varied) || which.varied == variation::empty;
  const bool has_infinities = facts_of(which.varied).kind == "special_values";
  if (is_made_up && (has_infinities || !known.expects_nonfinite)) skip_unless_defined(known, expected, allows_infinity);
  const tensor_list actual = call_once(known, which.is_control ? test_case{which.sizes} : which, inputs, expected);
  return judge_outputs(known, which, inputs.tensors, expected, actual, wants_sensitivity);
}

outcome try_case(const session& known, const test_case& which, bool wants_sensitivity) {
  if (which.is_control) return try_once(known, which, false);
  switch (which.varied) {
    case variation::nan:
    case variation::nan_last:
    case variation::nan_row:
      return try_nan(known, which);
    case variation::nan_unused:
      return try_nan_unused(known, which);
    case variation::repeat:
      return try_repeat(known, which);
    case variation::stream:
      return try_stream(known, which);
    case variation::graph:
      return try_graph(known, which);
    case variation::row_alone:
      return try_row_alone(known, which);
    case variation::many_rows:
      return try_many_rows(known, which);
    default:
      return try_once(known, which, wants_sensitivity);
  }
}

}  // namespace

outcome run_case(const session& known, const test_case& which, bool wants_sensitivity) {
  try {
    return try_case(known, which, wants_sensitivity);
  } catch (const outcome& ended) {
    return ended;
  } catch (const error&) {
    // Work on another stream may fault after the call has been waited for.
    if (const auto lost = known.wait_for(known.on))
      return failure("crash", "This process cannot use it again: " + *lost);
    throw;
  }
}

}  // namespace kernelscope::checking
