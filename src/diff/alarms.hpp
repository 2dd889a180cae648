#pragma once

#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// Watch mode stops at its alarm, so nothing after that tensor can show the fault. If the run's alarm is on a tensor
/// that was not compared, and no earlier fault explains it, this makes it the fault.
void add_unpaired_alarm(const tensor_set& run, diff_report& report);

}  // namespace kernelscope::diagnose
