#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "diagnose/observe.hpp"

namespace kernelscope::diagnose {

struct assessment {
  /// The `bulk` that the tensor would have if it only carried on the noise so far.
  double expected = 0;
  /// The largest ratio of a statistic to its limit. Above 1, noise does not explain the tensor.
  double excess = 0;
  /// The worst row so far.
  double expected_row = 0;
  /// Whether the noise steps up evenly, with no sign of where or how.
  bool even_step = false;
  /// Whether the tensor's own rounding is coarser than its format's, as an accumulator's can be.
  bool coarse_sums = false;
  /// Whether neither its role nor the run so far is given to spikes of noise.
  bool calm = false;
  /// Whether it says enough of the noise for later tensors to be judged by it.
  bool representative = true;
};

/// Follows the rounding noise along a run, and says whether a tensor's error is more than that noise can have become.
class noise_model {
 public:
  /// Looks over the whole run once, to see which roles amplify noise.
  explicit noise_model(const std::vector<observation>& run);

  assessment assess(const observation& seen) const;
  /// Takes the tensor's error for noise.
  void learn(const observation& seen, const assessment& judged);
  /// From now on, some of an error of this size in tokens that were set aside may reach the others.
  void expect_leak(double error);

 private:
  struct role {
    std::int64_t count = 0;
    /// Whether its tensors are seldom noisier than those just before them.
    bool calm = false;
    /// Whether, being calm, its noise is also independent of its values, as a matrix product's is.
    bool sums = false;
    bool met = false;
    statistics highest{};
  };

  assessment assess_by_baseline(const observation& seen) const;

  std::vector<role> roles_;
  statistics highest_{};
  double highest_rms_ = 0;
  std::deque<statistics> recent_;
  /// Whether a tensor has come whose role repeats, which shows that the trace points are close together.
  bool in_layers_ = false;
  /// Whether a step, a declaration or a dtype has shown that formats of eight bits or fewer may be in use.
  bool stepped_ = false;
  /// Whether any tensor so far has had an error.
  bool noisy_ = false;
  double leak_ = 0;
  /// How much noisier than the baseline the run has been.
  double drift_ = 1;
};

}  // namespace kernelscope::diagnose
