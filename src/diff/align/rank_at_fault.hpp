#pragma once

#include <utility>
#include <vector>

#include "diff/layout/lazy_tensor.hpp"

namespace kernelscope::diagnose::match {

/// The ranks whose shards meet the box [begin, end), in order. If some of those shards are much further from the
/// reference than the others, only their ranks.
std::vector<int> shards_at_fault(const lazy_tensor& reference, const lazy_tensor& run, const dims& begin,
                                 const dims& end);

/// The rank whose partial sum explains the error in the box, if just one does: its values there are not finite, or
/// all zero, or the error follows them.
std::vector<int> summand_at_fault(const lazy_tensor& reference, const std::vector<std::pair<int, lazy_tensor>>& terms,
                                  const dims& begin, const dims& end);

}  // namespace kernelscope::diagnose::match
