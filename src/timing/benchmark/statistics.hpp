#pragma once

#include <cstddef>
#include <vector>

namespace kernelscope::benchmarking {

/// The fewest samples whose range holds the median with 95% confidence.
inline constexpr std::size_t fewest_samples = 6;

struct distribution {
  double min = 0, lower_quartile = 0, median = 0, upper_quartile = 0, max = 0;
  /// A 95% interval for the median. It comes from ranks alone: times are skewed, and no curve is assumed for them.
  double median_low = 0, median_high = 0;
};

/// Needs at least one sample.
distribution distribution_of(std::vector<double> samples);

}  // namespace kernelscope::benchmarking
