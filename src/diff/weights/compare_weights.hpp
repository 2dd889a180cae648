#pragma once

#include "diff/weights/pair_weights.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose::weights {

/// Holds each weight against the rounding of its own format, and explains all that are wrong. The report has one tensor
/// for each pair. Throws if there is nothing to compare.
diff_report compare_weights(const paired_weights& paired, const diff_options& options);

}  // namespace kernelscope::diagnose::weights
