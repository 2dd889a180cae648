#pragma once

#include <functional>

#include "check/cases.hpp"
#include "check/outcome.hpp"

namespace kernelscope::checking {

struct failing_case {
  test_case which;
  outcome seen;
};

/// Runs a case, unless the time is up.
using case_runner = std::function<outcome(const test_case&)>;

/// The plainest variation that shows the same fault at the same sizes. Nothing if no case shows it a second time.
std::optional<failing_case> simplify(const failing_case& found, int tensor_count, const case_runner& run);

/// The smallest sizes that show the same fault.
failing_case shrink(failing_case found, const std::vector<kernel_size>& sizes, const case_runner& run);

}  // namespace kernelscope::checking
