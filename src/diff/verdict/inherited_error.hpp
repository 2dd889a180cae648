#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "diff/measure/observe.hpp"

namespace kernelscope::diagnose {

/// The errors of the tensors since a fault, which later ones may inherit. A trace does not say which tensor feeds
/// which, so each is taken to feed about one layer's worth of those after it.
class inherited_error {
 public:
  explicit inherited_error(const std::vector<observation>& run);

  void add(std::int64_t position, const observation& seen);

  struct inheritance {
    /// The root mean square error that a tensor may inherit; zero if no error is within reach.
    double error = 0;
    bool nonfinite = false;
  };
  inheritance at(std::int64_t position) const;

 private:
  struct entry {
    std::int64_t position;
    double error;
  };
  std::int64_t reach_;
  /// Only entries that no later one outdoes, so that the first within reach is the largest.
  std::deque<entry> recent_;
  std::int64_t last_nonfinite_ = -1;
};

}  // namespace kernelscope::diagnose
