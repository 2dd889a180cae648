#pragma once

#include <cstdint>

#include "kernelscope/codec.hpp"

// The host's fast conversions. They go through `float` in a few instructions, and are right only for finite values that
// both formats can reach. Everything else is left to `convert_code`, so NaN and overflow have one set of rules.

namespace kernelscope::elementwise_ops {

constexpr bool has_fast_conversion(dtype type) {
  return type == dtype::f32 || type == dtype::f16 || type == dtype::bf16 || type == dtype::e4m3fn ||
         type == dtype::e5m2;
}

inline constexpr int float_mantissa_bits = 23;
inline constexpr int float_bias = 127;
inline constexpr std::uint32_t float_sign = 0x80000000;
inline constexpr std::uint32_t float_exponent = 0x7F800000;

template <dtype Type>
KS_HOST_DEVICE inline std::uint32_t encode_in_range(float value) {
  constexpr dtype_info format = info(Type);
  constexpr int dropped = float_mantissa_bits - format.mantissa_bits;
  const auto bits = detail::bit_cast<std::uint32_t>(value);
  if constexpr (dropped == 0) {
    return bits;
  } else if constexpr (format.bias == float_bias) {
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  } else {
    // Adding a power of two whose last place is one step of the format rounds the value, and leaves the count of steps
    // in the low bits. Below the smallest normal number the step stays the same.
    constexpr std::uint32_t smallest_normal = std::uint32_t{float_bias - format.bias + 1} << float_mantissa_bits;
    const std::uint32_t exponent = (bits & float_exponent) > smallest_normal ? bits & float_exponent : smallest_normal;
    const auto rounder = detail::bit_cast<float>(exponent + (std::uint32_t{dropped} << float_mantissa_bits));
    const auto steps = detail::bit_cast<std::uint32_t>(__builtin_fabsf(value) + rounder);
    const std::uint32_t magnitude = steps + (exponent >> dropped) - (smallest_normal >> dropped);
    constexpr std::uint32_t sign = 1U << (format.bits - 1);
    return (magnitude & (sign - 1)) | (bits >> (32 - format.bits) & sign);
  }
}

inline float largest_value(dtype type) {
  return static_cast<float>(decode(type, detail::largest_finite_code(info(type))));
}

}  // namespace kernelscope::elementwise_ops
