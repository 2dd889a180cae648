#include "timing/profile/histogram.hpp"

#include <numeric>

namespace kernelscope::profiling {

void histogram::cover(std::size_t bucket) {
  if (counts_.empty()) first_ = bucket;
  if (bucket < first_) {
    counts_.insert(counts_.begin(), first_ - bucket, 0);
    first_ = bucket;
  }
  counts_.resize(std::max(counts_.size(), bucket - first_ + 1));
}

void histogram::merge(const histogram& other) {
  for (std::size_t i = 0; i < other.counts_.size(); ++i) {
    cover(other.first_ + i);
    counts_[other.first_ + i - first_] += other.counts_[i];
  }
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
}

std::int64_t histogram::percentile(int percent) const {
  std::int64_t wanted = (std::accumulate(counts_.begin(), counts_.end(), std::int64_t{0}) * percent + 99) / 100;
  for (std::size_t i = 0; i < counts_.size(); ++i) {
    wanted -= counts_[i];
    if (wanted > 0) continue;
    const auto bucket = static_cast<std::int64_t>(first_ + i);
    const std::int64_t shift = std::max<std::int64_t>(0, (bucket >> fraction_bits) - 1);
    const std::int64_t lowest = (bucket - (shift << fraction_bits)) << shift;
    return std::clamp(lowest + (std::int64_t{1} << shift) / 2, min_, max_);
  }
  return 0;
}

}  // namespace kernelscope::profiling
