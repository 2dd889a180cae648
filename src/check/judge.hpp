#pragma once

#include "check/session.hpp"

namespace kernelscope::checking {

/// Compares a kernel's outputs with the reference's, for these inputs. Throws the `outcome` unless the case passes.
/// Noise is measured only as far as the verdict needs, unless the sensitivity is wanted.
outcome judge_outputs(const session& known, const test_case& which, const tensor_list& inputs,
                      const tensor_list& expected, const tensor_list& actual, bool wants_sensitivity = false);

/// Throws the case's failure if an output has another shape than expected.
void check_shapes(const tensor_list& expected, const tensor_list& actual);

}  // namespace kernelscope::checking
