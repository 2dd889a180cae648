#pragma once

// Which cases to try, and in which order. Each kind comes early, in case the time runs out.

#include "check/session.hpp"

namespace kernelscope::checking {

struct size_plan {
  /// The typical sizes come first.
  std::vector<test_case> early, late;
  /// Every free size is one more than typical, so that no tile fits.
  kernel_sizes odd;
};

/// Throws for sizes that are of no use.
size_plan plan_sizes(const std::vector<kernel_size>& sizes, const switches& enabled, std::uint64_t seed);

/// The variations at sizes that the kernel is known to take.
std::vector<test_case> plan_variations(const session& known, const kernel_sizes& sizes);
/// Those that are worth trying again where a tile is partly filled.
std::vector<test_case> plan_odd_variations(const session& known, const kernel_sizes& odd);

/// The sizes to try in place of this one, smallest first, when a failure is shrunk.
std::vector<std::int64_t> smaller_sizes(const kernel_size& size, std::int64_t value);

}  // namespace kernelscope::checking
