#pragma once

#include "check/session.hpp"

namespace kernelscope::checking {

struct case_inputs {
  /// Contiguous, and never given to user code.
  tensor_list tensors;
  /// The user's own tensors, for their strides.
  tensor_list given;
  std::string other_arguments;
};

/// Skips the case if its variation finds nothing to change.
case_inputs make_case_inputs(const session& known, const test_case& which);

/// Other values for the same call, such as an earlier step of a model would have had. The subject's last inputs are
/// those of the case afterwards too.
tensor_list earlier_values(const session& known, const test_case& which, const case_inputs& inputs);

/// By how much a variation scales the inputs.
double factor_of(variation id, dtype type);

/// The element that a variation with one NaN puts it in.
tensor_view place_of_nan(const tensor_view& values, variation id);

}  // namespace kernelscope::checking
