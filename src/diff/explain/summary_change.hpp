#pragma once

#include "diff/measure/summaries.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// Says how two summaries differ. A relative change below `limit` is noise.
explanation explain_summaries(const summary_pair& both, double limit);

}  // namespace kernelscope::diagnose
