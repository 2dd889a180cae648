#pragma once

#include <map>
#include <string>
#include <vector>

#include "diagnose/observe.hpp"

namespace kernelscope::diagnose {

struct assessment {
  /// What each statistic would read if the tensor only carried on the noise so far.
  statistics expected{};
  /// The largest ratio of a statistic to its limit. Above 1, noise does not explain the tensor.
  double excess = 0;
  statistic worst = bulk;
  /// Set if the noise steps up evenly: the formats whose use for operands would explain that.
  std::vector<std::string> step_formats;
};

/// Follows the rounding noise along a run, and says whether a tensor's error is more than that noise can have become.
class noise_model {
 public:
  assessment assess(const observation& seen) const;
  /// Takes the tensor's error for noise.
  void learn(const observation& seen, const assessment& judged);

 private:
  statistics highest_{};
  std::map<int, bool> amplifies_;
};

}  // namespace kernelscope::diagnose
