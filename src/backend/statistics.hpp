#pragma once

#include <cstdint>

#include "kernelscope/codec.hpp"

// What `summarize` accumulates, on the host and on the device. Merging the same states in the same order gives the same
// bits, so every backend cuts a tensor into fixed parts and merges them in a fixed order.

namespace kernelscope {

/// An element as `high + low`. `low` is zero, except that it holds the last bits of an integer that no double can hold.
struct exact_value {
  double high = 0;
  double low = 0;

  KS_HOST_DEVICE double rounded() const { return high + low; }
  KS_HOST_DEVICE bool is_finite() const { return __builtin_fabs(high) < detail::infinity(); }
  KS_HOST_DEVICE bool is_nan() const { return high != high; }
  KS_HOST_DEVICE double minus(const exact_value& other) const { return (high - other.high) + (low - other.low); }
};

KS_HOST_DEVICE constexpr bool fits_double(dtype type) { return type != dtype::i64 && type != dtype::u64; }

KS_HOST_DEVICE inline exact_value exact_value_of(dtype type, std::uint64_t code) {
  constexpr std::uint64_t spare_bits = detail::low_bits(64 - 53);
  const double value = decode(type, code);
  if (fits_double(type) || __builtin_fabs(value) < 0x1p53) return {value, 0};
  return {decode(type, code & ~spare_bits), static_cast<double>(code & spare_bits)};
}

KS_HOST_DEVICE inline std::uint64_t code_of(dtype type, const exact_value& value) {
  return encode(type, value.high) + static_cast<std::uint64_t>(value.low);
}

/// Sums of distances from a pivot near the mean. Unlike plain sums, they keep the variance when the mean dwarfs it.
struct moments {
  std::int64_t count = 0;
  double pivot = 0;
  double sum = 0;
  double squares = 0;

  /// The same elements, measured from another pivot.
  KS_HOST_DEVICE moments around(double new_pivot) const {
    const double shift = pivot - new_pivot, shifted_sum = sum + static_cast<double>(count) * shift;
    return {count, new_pivot, shifted_sum, squares + shift * (sum + shifted_sum)};
  }

  /// Keeps the first pivot. Good for thousands of elements: the error grows with their number if that was an outlier.
  KS_HOST_DEVICE void add(const moments& other) {
    if (count == 0) pivot = other.pivot;
    include(other.around(pivot));
  }

  /// Moves the pivot to the joint mean.
  KS_HOST_DEVICE void merge(const moments& other) {
    if (other.count == 0) return;
    if (count == 0) pivot = other.pivot;
    *this = around(pivot + (sum + other.around(pivot).sum) / static_cast<double>(count + other.count));
    include(other.around(pivot));
  }

  KS_HOST_DEVICE double variance() const {
    const double n = static_cast<double>(count), result = (squares - sum * sum / n) / n;
    return result < 0 ? 0 : result;
  }

 private:
  KS_HOST_DEVICE void include(const moments& same_pivot) {
    count += same_pivot.count;
    sum += same_pivot.sum;
    squares += same_pivot.squares;
  }
};

/// The smallest (Sign -1) or largest (Sign 1) element so far. Among equals, the lowest index wins.
template <int Sign>
struct extreme {
  exact_value value;
  std::int64_t index = -1;

  KS_HOST_DEVICE void merge(const extreme& other) {
    const double lead = Sign * other.value.minus(value);
    if (other.index >= 0 && (index < 0 || lead > 0 || (lead == 0 && other.index < index))) *this = other;
  }
};

struct summary_state {
  moments spread;
  double sum = 0;
  double sum_of_squares = 0;
  std::int64_t nan_count = 0;
  std::int64_t inf_count = 0;
  std::int64_t zero_count = 0;
  extreme<-1> min;
  extreme<1> max;

  /// Sums are taken of `value * unit`, a power of two that keeps the squares of extreme f64 values in range.
  KS_HOST_DEVICE void add(const exact_value& value, std::int64_t index, double unit = 1) {
    if (!value.is_finite()) {
      nan_count += value.is_nan() ? 1 : 0;
      inf_count += value.is_nan() ? 0 : 1;
      return;
    }
    const double scaled = value.rounded() * unit, low = value.low * unit;
    spread.add({1, value.high * unit, low, low * low});
    sum += scaled;
    sum_of_squares += scaled * scaled;
    zero_count += value.high == 0 ? 1 : 0;
    offer(value, index);
  }

  /// Enters an element for the minimum and maximum only.
  KS_HOST_DEVICE void offer(const exact_value& value, std::int64_t index) {
    min.merge({value, index});
    max.merge({value, index});
  }

  KS_HOST_DEVICE void merge(const summary_state& other) {
    spread.merge(other.spread);
    sum += other.sum;
    sum_of_squares += other.sum_of_squares;
    nan_count += other.nan_count;
    inf_count += other.inf_count;
    zero_count += other.zero_count;
    min.merge(other.min);
    max.merge(other.max);
  }
};

}  // namespace kernelscope
