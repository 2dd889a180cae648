#pragma once

#include "timing/profile/thread_log.hpp"

namespace kernelscope::profiling {

/// Rows come depth first, and siblings in the order in which they were first opened. Spans come in order of start.
profile_report assemble(merged_logs all);

}  // namespace kernelscope::profiling
