#pragma once

#include "kernelscope/kernel/integer.hpp"
#include "kernelscope/kernel/number_cast.hpp"

namespace kernelscope {
namespace detail {

/// How many leading elements pass a test that is true up to some element and false from there on.
template <class T, class Index, class Test>
KS_HOST_DEVICE Index partition_point(const T* sorted, Index count, Test passes) {
  static_assert(is_integer<Index>, "the count must be an integer");
  Index low = 0, high = count;
  while (low < high) {
    const auto middle = static_cast<Index>(low + (high - low) / 2);
    if (passes(sorted[middle])) {
      low = static_cast<Index>(middle + 1);
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace detail

/// The index of the first element that is not below `value`, or `count`.
template <class T, class Index, class Value>
KS_HOST_DEVICE Index lower_bound(const T* sorted, Index count, const Value& value) {
  return detail::partition_point(sorted, count, [&](const T& x) { return detail::widen(x) < detail::widen(value); });
}

/// The index of the first element that is above `value`, or `count`.
template <class T, class Index, class Value>
KS_HOST_DEVICE Index upper_bound(const T* sorted, Index count, const Value& value) {
  return detail::partition_point(sorted, count, [&](const T& x) { return !(detail::widen(value) < detail::widen(x)); });
}

}  // namespace kernelscope
