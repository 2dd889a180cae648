#pragma once

// A trace in watch mode keeps summaries. They show a change in size, mean or range, and nothing of where values are.

#include "diff/align/pairing.hpp"
#include "diff/measure/observation.hpp"
#include "kernelscope/summarize.hpp"

namespace kernelscope::diagnose {

struct summary_pair {
  summary reference, run;

  /// The root mean square of the values.
  double size() const;
};

/// Whether only a summary was kept of either side.
bool is_summarised(const tensor_pair& pair);

/// For a pair that is summarised. A side that has its values is summed up here.
summary_pair summaries_of(const tensor_pair& pair);

void observe_summaries(const tensor_pair& pair, bool exact, observation& seen);

}  // namespace kernelscope::diagnose
