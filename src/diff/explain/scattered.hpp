#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace kernelscope::diagnose {

using indices = std::vector<std::int64_t>;

/// Up to `count` flat indices below `size`, scattered so that they follow no axis. Always the same ones.
inline indices scattered(std::int64_t size, std::int64_t count) {
  indices found(std::min(size, count));
  std::uint64_t state = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    // Knuth's multiplier for a 64-bit linear congruential generator, whose high bits are the good ones.
    state = state * 6364136223846793005U + 1442695040888963407U;
    found[i] = size <= count ? i : (state >> 8 ^ state >> 40) % static_cast<std::uint64_t>(size);
  }
  return found;
}

}  // namespace kernelscope::diagnose
