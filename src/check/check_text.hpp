#pragma once

#include "check/session.hpp"
#include "check/shrink.hpp"

namespace kernelscope::checking {

/// `recurs` is whether it was seen a second time, or was not looked for again.
kernel_failure describe_failure(const session& known, const failing_case& found, const failing_case& smallest,
                                bool recurs);

}  // namespace kernelscope::checking
