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

namespace detail {

#if defined(__CUDA_ARCH__)
/// Keeps a value from sinking into the branch that uses it, where `/` and `%` of one numerator could not share it.
KS_HOST_DEVICE inline void compute_here(std::uint32_t value) { asm volatile("" : : "r"(value)); }
#endif

/// Unsigned division as one multiply-add and one shift.
template <class Word>
class reciprocal {
  using double_word = std::conditional_t<sizeof(Word) == 4, std::uint64_t, __uint128_t>;
  static constexpr int bits = 8 * sizeof(Word);

 public:
  constexpr reciprocal() = default;

  KS_HOST_DEVICE constexpr explicit reciprocal(Word d) {
    while (d >> shift_ > 1) ++shift_;
    if (d == Word{1} << shift_) return;
    // floor(2^(bits + shift) / d) by long division, as AMD targets cannot divide 128 bits.
    Word floor = 0, rest = Word{1} << shift_;
    for (int bit = 0; bit < bits; ++bit) {
      const bool goes = rest >= d - rest;
      rest = goes ? rest - (d - rest) : 2 * rest;
      floor = 2 * floor + (goes ? 1 : 0);
    }
    // Either the reciprocal rounded up is close enough, or the one rounded down is, with the numerator raised by 1.
    const bool up = d - rest <= Word{1} << shift_;
    multiplier_ = up ? floor + 1 : floor;
    addend_ = up ? 0 : floor;
  }

  KS_HOST_DEVICE constexpr Word divide(Word n) const {
    return static_cast<Word>((double_word{n} * multiplier_ + addend_) >> bits) >> shift_;
  }

 private:
  // These values suit every power of two: (n + 1) * (2^bits - 1) has n in its high word.
  Word multiplier_ = ~Word{0};
  Word addend_ = ~Word{0};
  int shift_ = 0;
};

}  // namespace detail

/// Division by a number that is known only at run time, without a division. `n / divider` and `n % divider` equal the
/// built-in operators for every numerator and divisor; the lowest signed value over -1 wraps.
template <class T>
class divider {
  static_assert(detail::is_integer<T> && (sizeof(T) == 4 || sizeof(T) == 8), "divider takes a 32- or 64-bit integer");
  using word = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

 public:
  /// Divides by 1.
  constexpr divider() = default;

  /// A divisor that is 0, or that T cannot hold, throws on the host and traps on the device.
  template <class Integer, std::enable_if_t<detail::is_integer<Integer>, int> = 0>
  KS_HOST_DEVICE constexpr explicit divider(Integer divisor) : divisor_(static_cast<T>(divisor)) {
    if (divisor == 0 || !detail::fits<T>(divisor)) refuse(divisor);
    full_ = detail::reciprocal<word>(magnitude(divisor_));
    if (sizeof(T) == 8 && is_small(divisor_)) small_ = detail::reciprocal(static_cast<std::uint32_t>(divisor_));
  }

  KS_HOST_DEVICE constexpr T divisor() const { return divisor_; }

  template <class N>
  KS_HOST_DEVICE constexpr divmod_result<T> divmod(N numerator) const {
    static_assert(holds<N>(), "the numerator's type has values that this divider cannot hold: use a wider divider");
    const auto n = static_cast<T>(numerator);
    if constexpr (sizeof(T) == 8) {
      // Most 64-bit indices are small. The built-in division has this short cut too, and would win without it.
      const std::uint32_t quotient = small_.divide(static_cast<std::uint32_t>(n));
#if defined(__CUDA_ARCH__)
      if (!__builtin_is_constant_evaluated()) detail::compute_here(quotient);
#endif
      if (__builtin_expect(is_small(n | divisor_), 1)) {
        return {quotient, static_cast<std::uint32_t>(n) - quotient * static_cast<std::uint32_t>(divisor_)};
      }
    }
    word quotient = full_.divide(magnitude(n));
    if (detail::is_negative(n ^ divisor_)) quotient = 0 - quotient;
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

  KS_HOST_DEVICE static constexpr bool is_small(T value) { return static_cast<std::uint64_t>(value) >> 32 == 0; }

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

  detail::reciprocal<word> full_;
  T divisor_ = 1;
  /// Only a 64-bit divider uses it.
  detail::reciprocal<std::uint32_t> small_;
};

}  // namespace kernelscope
