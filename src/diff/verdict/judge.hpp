#pragma once

#include <vector>

#include "diff/measure/observe.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// Walks the pairs in order. It sets the status and the errors of the report's tensors, which are the pairs', and adds
/// its faults and notes.
void judge(const std::vector<tensor_pair>& pairs, const std::vector<observation>& seen, diff_report& report);

}  // namespace kernelscope::diagnose
