#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "kernelscope/dtype_of.hpp"
#include "kernelscope/error.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope {

template <class T>
struct divmod_result {
  T quotient;
  T remainder;
};

/// Division by a number that is known only at run time, as one multiply-add and one shift. `n / divider` and
/// `n % divider` equal the built-in operators for every numerator and divisor; the lowest signed value over -1 wraps.
template <class T>
class divider {
  static_assert(detail::is_integer<T> && (sizeof(T) == 4 || sizeof(T) == 8), "divider takes a 32- or 64-bit integer");
  using word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  using double_word = std::conditional_t<sizeof(T) == 4, std::uint64_t, __uint128_t>;
  static constexpr int bits = 8 * sizeof(T);

 public:
  /// Divides by 1.
  constexpr divider() = default;

  /// A divisor that is 0, or that T cannot hold, throws on the host and traps on the device.
  template <class Integer, std::enable_if_t<detail::is_integer<Integer>, int> = 0>
  KS_HOST_DEVICE constexpr explicit divider(Integer divisor) : divisor_(static_cast<T>(divisor)) {
    if (divisor == 0 || !detail::fits<T>(divisor)) refuse(divisor);
    const word d = magnitude(divisor_);
    while (d >> shift_ > 1) ++shift_;
    if (d == word{1} << shift_) return;
    // The reciprocal is floor(2^(bits + shift) / d), by long division, as AMD targets cannot divide 128 bits.
    word reciprocal = 0, rest = word{1} << shift_;
    for (int bit = 0; bit < bits; ++bit) {
      const bool goes = rest >= d - rest;
      rest = goes ? rest - (d - rest) : 2 * rest;
      reciprocal = 2 * reciprocal + (goes ? 1 : 0);
    }
    // Either the reciprocal rounded up is close enough, or the one rounded down is, with the numerator raised by 1.
    const bool up = d - rest <= word{1} << shift_;
    multiplier_ = up ? reciprocal + 1 : reciprocal;
    addend_ = up ? 0 : reciprocal;
  }

  KS_HOST_DEVICE constexpr T divisor() const { return divisor_; }

  template <class N>
  KS_HOST_DEVICE constexpr divmod_result<T> divmod(N numerator) const {
    static_assert(holds<N>(), "the numerator's type has values that this divider cannot hold: use a wider divider");
    const auto n = static_cast<T>(numerator);
    word quotient = static_cast<word>((double_word{magnitude(n)} * multiplier_ + addend_) >> bits) >> shift_;
    if (detail::is_negative(n) != detail::is_negative(divisor_)) quotient = 0 - quotient;
    return {static_cast<T>(quotient), static_cast<T>(static_cast<word>(n) - quotient * static_cast<word>(divisor_))};
  }

  template <class N>
  KS_HOST_DEVICE friend constexpr T operator/(N numerator, const divider& by) {
    return by.divmod(numerator).quotient;
  }

  template <class N>
  KS_HOST_DEVICE friend constexpr T operator%(N numerator, const divider& by) {
    return by.divmod(numerator).remainder;
  }

 private:
  /// Whether the built-in division of an N by a T would be done in T.
  template <class N>
  KS_HOST_DEVICE static constexpr bool holds() {
    return detail::is_integer<N> && sizeof(N) <= sizeof(T) &&
           (sizeof(N) < sizeof(T) || std::is_signed_v<N> || std::is_unsigned_v<T>);
  }

  KS_HOST_DEVICE static constexpr word magnitude(T value) {
    return detail::is_negative(value) ? 0 - static_cast<word>(value) : static_cast<word>(value);
  }

  template <class Integer>
  KS_HOST_DEVICE static void refuse([[maybe_unused]] Integer divisor) {
#if defined(__CUDA_ARCH__)
    __trap();
#elif defined(__HIP_DEVICE_COMPILE__)
    __builtin_trap();
#else
    throw error("divider", "the divisor is " + std::to_string(divisor) + "; expected a value of " +
                               info(dtype_of_v<T>).name + " other than 0");
#endif
  }

  // These values suit every power of two: (n + 1) * (2^bits - 1) has n in its high word.
  word multiplier_ = ~word{0};
  word addend_ = ~word{0};
  T divisor_ = 1;
  int shift_ = 0;
};

}  // namespace kernelscope
