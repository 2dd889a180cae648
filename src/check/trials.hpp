#pragma once

// Each runs one case, and returns or throws its outcome.

#include "check/placed_call.hpp"

namespace kernelscope::checking {

/// Chooses among the others, and returns whatever the outcome is.
outcome run_case(const session& known, const test_case& which, bool wants_sensitivity = false);

outcome try_nan(const session& known, const test_case& which);
outcome try_nan_unused(const session& known, const test_case& which);

outcome try_repeat(const session& known, const test_case& which);
outcome try_stream(const session& known, const test_case& which);
outcome try_graph(const session& known, const test_case& which);

outcome try_row_alone(const session& known, const test_case& which);
outcome try_many_rows(const session& known, const test_case& which);

}  // namespace kernelscope::checking
