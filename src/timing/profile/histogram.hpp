#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <vector>

namespace kernelscope::profiling {

/// Counts durations in 32 buckets for each power of two, so a quantile is within 1/64 of the truth. Only the buckets
/// from the shortest duration to the longest are stored: 10 KB covers a nanosecond to an hour.
class histogram {
 public:
  void add(std::int64_t nanoseconds) {
    const std::size_t bucket = bucket_of(static_cast<std::uint64_t>(nanoseconds));
    if (bucket - first_ >= counts_.size()) cover(bucket);
    ++counts_[bucket - first_];
    min_ = std::min(min_, nanoseconds);
    max_ = std::max(max_, nanoseconds);
  }

  void merge(const histogram& other);

  /// The least duration that `percent` of all are at or under; 0 if there are none.
  std::int64_t percentile(int percent) const;

 private:
  static constexpr int fraction_bits = 5;

  static std::size_t bucket_of(std::uint64_t value) {
    const int shift = std::max(0, static_cast<int>(std::bit_width(value)) - fraction_bits - 1);
    return (static_cast<std::size_t>(shift) << fraction_bits) + (value >> shift);
  }
  void cover(std::size_t bucket);

  std::size_t first_ = 0;
  std::vector<std::int64_t> counts_;
  std::int64_t min_ = std::numeric_limits<std::int64_t>::max(), max_ = 0;
};

}  // namespace kernelscope::profiling
