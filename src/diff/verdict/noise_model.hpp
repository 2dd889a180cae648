#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "diff/measure/observe.hpp"

namespace kernelscope::diagnose {

struct assessment {
  /// The `bulk` that the tensor would have if it only carried on the noise so far.
  double expected = 0;
  /// The largest ratio of a statistic to its limit. Above 1, noise does not explain the tensor.
  double excess = 0;
  /// The worst row and the highest peak so far.
  double expected_row = 0, expected_peak = 0;
  /// Whether the noise steps up evenly, with no sign of where or how.
  bool even_step = false;
  /// Whether the tensor's own rounding is coarser than its format's, as an accumulator's can be.
  bool coarse_sums = false;
  /// Whether neither its role nor the run so far is given to spikes of noise.
  bool calm = false;
  /// Whether it says enough of the noise for later tensors to be judged by it.
  bool representative = true;
  /// The position of a tensor just before it whose size alone explains a step in the noise.
  std::optional<std::int64_t> swollen_input;
};

/// Follows the rounding noise along a run, and says whether a tensor's error is more than that noise can have become.
class noise_model {
 public:
  /// Looks over the whole run once, to see which roles amplify noise.
  explicit noise_model(const std::vector<observation>& run);

  assessment assess(const observation& seen) const;
  /// Takes the tensor's error for noise.
  void learn(std::int64_t position, const observation& seen, const assessment& judged);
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
    /// The most that its typical magnitude has been, and that times its noise.
    double largest = 0, most_absolute_noise = 0;
  };

  /// A tensor far larger than its role's others. A softmax or a sine turns its absolute errors into relative ones.
  struct swell {
    std::int64_t position = 0;
    int role = 0;
    /// Its absolute noise, over the role's before it.
    double factor = 1;
    /// How many more tensors it may feed, until its role comes again.
    int reach = 0;
  };

  assessment assess_by_baseline(const observation& seen) const;
  /// As if its operation may amplify noise up to so many times more than usual.
  assessment assess_within(const observation& seen, double amplification) const;
  /// How far the bulk may rise before the limits apply, for what the trace does not show.
  double allowed_growth(const observation& seen, double carried) const;
  statistics limits_for(const role& job, bool spiky) const;
  /// Looks at what kind of noise a rise in the bulk brings, which may excuse or condemn it.
  void assess_step(const observation& seen, double rise, double limit, assessment& result) const;
  void follow_swell(std::int64_t position, const observation& seen);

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
  swell swell_;
  /// How much noisier than the baseline the run has been.
  double drift_ = 1;
};

}  // namespace kernelscope::diagnose
