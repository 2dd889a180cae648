#pragma once

#include "diff/measured_run.hpp"

namespace kernelscope::diagnose {

/// Adds the notes that keep a verdict from reading as more than it is, and what would settle one that is undecided.
void add_notes(const measured_run& run, const std::vector<judgement>& judged, diff_report& report);

}  // namespace kernelscope::diagnose
