#pragma once

#include <optional>

#include "diff/align/pairing.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// Whether a trace in watch mode kept only a summary of either side.
bool is_summarised(const tensor_pair& pair);

/// Follows a run of which only summaries are known. They show a change in size, mean or range, and nothing of where
/// the values are.
class summary_model {
 public:
  explicit summary_model(bool exact) : exact_(exact) {}

  struct verdict {
    /// The change in the mean or the spread, over the root mean square.
    double error = 0, expected = 0;
    std::optional<explanation> fault;
  };
  /// `noise` is that of the pair's format. A summary that passes is taken for noise.
  verdict judge(const tensor_pair& pair, double noise);

 private:
  bool exact_;
  double format_noise_ = 0, highest_ = 0, highest_extreme_ = 0;
};

}  // namespace kernelscope::diagnose
