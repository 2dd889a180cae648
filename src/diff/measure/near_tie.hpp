#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diff/measure/observe.hpp"
#include "diff/measure/set_aside.hpp"

namespace kernelscope::diagnose {

/// Scores that agree within rounding, and whose top `k` the two sides choose differently.
struct near_tie {
  /// Of the scores, among the pairs.
  std::int64_t position = 0;
  std::int64_t k = 1;
  token_set tokens;
  /// Whether the choice is the next token, so that all later steps of those sequences differ.
  bool ends_step = false;
};

struct near_tie_search {
  const std::vector<tensor_pair>& pairs;
  const std::vector<observation>& seen;
  const set_aside& diverged;

  /// A flip in recent scores whose tokens are the very ones that are wrong in the tensor at `position`. A float
  /// tensor's token is wrong if its error is above `limit`.
  std::optional<near_tie> find(std::int64_t position, double limit) const;
};

}  // namespace kernelscope::diagnose
