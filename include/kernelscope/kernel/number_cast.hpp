#pragma once

#include <cstdint>
#include <type_traits>

#include "kernelscope/codec.hpp"
#include "kernelscope/dtype_of.hpp"

// Conversion between element types that needs no vendor header. It also works where a build has switched off the
// vendors' conversion operators, as PyTorch's extensions do.

namespace kernelscope::detail {

template <class T, class = void>
inline constexpr bool is_narrow_float = false;
template <class T>
inline constexpr bool is_narrow_float<T, std::enable_if_t<has_dtype<T>>> = sizeof(T) <= 2 && is_floating(dtype_of_v<T>);

/// The type in which arithmetic on a T is done.
template <class T>
using widened = std::conditional_t<is_narrow_float<T>, float, T>;

template <class T>
using narrow_code = std::conditional_t<sizeof(T) == 1, std::uint8_t, std::uint16_t>;

template <class T>
KS_HOST_DEVICE widened<T> widen(const T& value) {
  if constexpr (!is_narrow_float<T>) {
    return value;
  } else if constexpr (dtype_of_v<T> == dtype::bf16) {
    return bit_cast<float>(std::uint32_t{bit_cast<std::uint16_t>(value)} << 16);
#if defined(__CUDA_ARCH__)
  } else if constexpr (dtype_of_v<T> == dtype::f16) {
    float result;
    asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bit_cast<std::uint16_t>(value)));
    return result;
#endif
  } else if constexpr (std::is_constructible_v<float, T>) {
    return static_cast<float>(value);
  } else {
    return static_cast<float>(decode(dtype_of_v<T>, bit_cast<narrow_code<T>>(value)));
  }
}

template <class T>
KS_HOST_DEVICE T from_code(std::uint64_t code) {
  const auto narrow = static_cast<narrow_code<T>>(code);
  T result;
  __builtin_memcpy(static_cast<void*>(&result), &narrow, sizeof result);
  return result;
}

/// `static_cast`, also to and from narrow floats. It rounds once, to nearest.
template <class To, class From>
KS_HOST_DEVICE To number_cast(const From& value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (is_narrow_float<From>) {
    return number_cast<To>(widen(value));
  } else if constexpr (!is_narrow_float<To>) {
    return static_cast<To>(value);
  } else if constexpr (sizeof(To) == 2 && !std::is_same_v<From, float>) {
    // Some of the vendors' constructors go through float, and so round twice.
    return from_code<To>(encode(dtype_of_v<To>, static_cast<double>(value)));
#if defined(__CUDA_ARCH__)
  } else if constexpr (dtype_of_v<To> == dtype::f16) {
    std::uint16_t code;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
    return from_code<To>(code);
#if __CUDA_ARCH__ >= 800
  } else if constexpr (dtype_of_v<To> == dtype::bf16) {
    std::uint16_t code;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(code) : "f"(value));
    return from_code<To>(code);
#endif
#endif
  } else if constexpr (std::is_constructible_v<To, From>) {
    return static_cast<To>(value);
  } else {
    return from_code<To>(encode(dtype_of_v<To>, static_cast<double>(value)));
  }
}

}  // namespace kernelscope::detail
