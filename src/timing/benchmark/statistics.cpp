#include "timing/benchmark/statistics.hpp"

#include <algorithm>
#include <cmath>

namespace kernelscope::benchmarking {

distribution distribution_of(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  const std::size_t last = samples.size() - 1;
  const auto quantile = [&](double fraction) {
    const double place = fraction * static_cast<double>(last);
    const auto below = static_cast<std::size_t>(place);
    return std::lerp(samples[below], samples[std::min(below + 1, last)], place - static_cast<double>(below));
  };
  // The number of samples below the true median is binomial. This is its 2.5% point, by the normal approximation.
  const auto count = static_cast<double>(samples.size());
  const auto outside = static_cast<std::size_t>(std::max(0.0, (count - 1 - 1.96 * std::sqrt(count)) / 2));
  return {samples.front(), quantile(0.25),   quantile(0.5),          quantile(0.75),
          samples.back(),  samples[outside], samples[last - outside]};
}

}  // namespace kernelscope::benchmarking
