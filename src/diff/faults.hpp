#pragma once

#include "diff/measured_run.hpp"

namespace kernelscope::diagnose {

struct judged_run {
  std::vector<judgement> judged;
  std::vector<diff_fault> faults;
};

/// Judges the run and explains its faults. A tensor that may inherit its error, and has a pattern that no operation
/// makes out of another error, is marked so and judged again.
judged_run find_faults(measured_run& run, const progress_callback& progress);

}  // namespace kernelscope::diagnose
