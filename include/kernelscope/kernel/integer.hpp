#pragma once

#include <cstdint>
#include <type_traits>

#include "kernelscope/detail/host_device.hpp"

namespace kernelscope {
namespace detail {

template <class T>
inline constexpr bool is_integer = std::is_integral_v<T> && !std::is_same_v<std::remove_cv_t<T>, bool>;

/// `value < 0`, without the warning that it earns for an unsigned type.
template <class T>
KS_HOST_DEVICE constexpr bool is_negative(T value) {
  return std::is_signed_v<T> && static_cast<std::int64_t>(value) < 0;
}

template <class To, class From>
KS_HOST_DEVICE constexpr bool fits(From value) {
  const auto converted = static_cast<To>(value);
  return static_cast<From>(converted) == value && is_negative(converted) == is_negative(value);
}

}  // namespace detail

/// The quotient, rounded towards plus infinity, for a positive divisor. Unlike `(n + d - 1) / d` it cannot overflow.
template <class N, class D>
KS_HOST_DEVICE constexpr auto ceil_div(N numerator, D divisor) {
  static_assert(detail::is_integer<N> && detail::is_integer<D>, "ceil_div, round_up and round_down take integers");
  using result = decltype(numerator / divisor);
  const auto n = static_cast<result>(numerator), d = static_cast<result>(divisor);
  return static_cast<result>(n / d + (n % d > 0 ? 1 : 0));
}

/// The least multiple that is not below `value`. `multiple` is positive, and the result must fit its type.
template <class N, class D>
KS_HOST_DEVICE constexpr auto round_up(N value, D multiple) {
  const auto count = kernelscope::ceil_div(value, multiple);
  return count * static_cast<decltype(count)>(multiple);
}

/// The greatest multiple that is not above `value`. `multiple` is positive, and the result must fit its type.
template <class N, class D>
KS_HOST_DEVICE constexpr auto round_down(N value, D multiple) {
  using result = decltype(kernelscope::ceil_div(value, multiple));
  const auto n = static_cast<result>(value), d = static_cast<result>(multiple);
  return static_cast<result>(n - n % d - (detail::is_negative(n % d) ? d : 0));
}

}  // namespace kernelscope
