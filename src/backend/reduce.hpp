#pragma once

#include "backend/error_statistics.hpp"
#include "core/layout.hpp"
#include "kernelscope/stream.hpp"

// The one pass behind `summarize` and `compare`. Tensors have at least one element, and indices in the states are flat.

namespace kernelscope::cpu {

summary_state summarize(const layout& tensor, double unit);

/// Elements from flat index `first` on.
struct part {
  layout elements;
  std::int64_t first = 0;
};

/// Compares `count` elements, which are numbered from `first_index`. The rule must be `at_scale` already.
comparison_state compare(const part& reference, const part& run, std::int64_t count, std::int64_t first_index,
                         const match_rule& rule);

double typical_magnitude(const layout& reference);

}  // namespace kernelscope::cpu

namespace kernelscope::gpu {

// These run on the current device, and wait for the stream.

summary_state summarize(const layout& tensor, double unit, stream on);

struct scaled_comparison {
  comparison_state state;
  double scale = 0;
};

scaled_comparison compare(const layout_pair& tensors, const match_rule& rule, stream on);

double typical_magnitude(const layout& reference, stream on);

}  // namespace kernelscope::gpu
