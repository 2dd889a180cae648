#pragma once

#include <cmath>
#include <cstdint>

#include "backend/elementwise_ops/in_range.hpp"

namespace kernelscope::elementwise_ops {

/// `encode_result` from a `float`, without a branch, for a dtype of up to 32 bits that is known only at run time. Each
/// function serves one kind of format. They multiply subnormals, so they must not run where those are flushed to zero.
class float_encoder {
 public:
  float_encoder(dtype type, overflow rule) : saturates_(rule == overflow::saturate) {
    const dtype_info format = info(type);
    if (format.bits > 32) return;
    if (format.kind != dtype_kind::floating) {
      lowest_ = static_cast<float>(decode(type, encode(type, -detail::infinity())));
      ceiling_ = static_cast<float>(decode(type, encode(type, detail::infinity())));
      return;
    }
    nan_code_ = static_cast<std::uint32_t>(detail::nan_code(format));
    ceiling_ = largest_value(type);
    // The code after the largest is infinity, or the NaN of a format that has none.
    if (!saturates_ && format.specials != special_values::none) {
      ceiling_ += std::ldexp(1.0F, std::ilogb(ceiling_) - format.mantissa_bits);
    }
    to_rounder_ = std::ldexp(1.0F, float_mantissa_bits - format.mantissa_bits);
    smallest_rounder_ = std::ldexp(to_rounder_, 1 - format.bias);
    rebias_ = std::ldexp(1.0F, format.bias - float_bias);
    exponent_to_top_ = 8 - format.exponent_bits;
    zero_ = format.specials == special_values::nan_sign_only ? 0.0F : -0.0F;
  }

  /// For floats with fewer than 8 bits of exponent.
  template <int Bits>
  KS_HOST_DEVICE std::uint32_t short_range(float value) const {
    const float magnitude = __builtin_fminf(__builtin_fabsf(value), ceiling_);
    // Adding a power of two whose last place is one step of the format rounds to that step.
    const auto own_rounder = detail::bit_cast<float>(bits_of(magnitude * to_rounder_) & float_exponent);
    const float rounder = __builtin_fmaxf(own_rounder, smallest_rounder_);
    const float rounded = magnitude + rounder - rounder;
    // The value's sign, except for a zero in a format that has only one.
    const std::uint32_t sign = bits_of(__builtin_fmaf(value, rounded, zero_)) & float_sign;
    // Not by a product, though that has the idler pipe: ptxas 13.0 would fold its factor into that of the floats.
    const std::uint32_t code = (bits_of(rounded * rebias_) << exponent_to_top_ | sign) >> (32 - Bits);
    return value == value ? code : nan_code_;
  }

  KS_HOST_DEVICE std::uint32_t f32(float value) const { return value == value ? bits_of(limited(value)) : nan_code_; }

  KS_HOST_DEVICE std::uint32_t bf16(float value) const {
    return value == value ? encode_in_range<dtype::bf16>(limited(value)) : nan_code_;
  }

  /// As `encode_exponent`: ties round up.
  KS_HOST_DEVICE std::uint32_t e8m0(float value) const {
    constexpr std::uint32_t half_step = 1U << (float_mantissa_bits - 1);
    const std::uint32_t code = (bits_of(__builtin_fminf(value, ceiling_)) + half_step) >> float_mantissa_bits;
    const bool has_code = value > 0 || (saturates_ && value <= 0);
    const std::uint32_t in_range = value <= 0x1p-127F ? 0 : code;
    return has_code ? in_range : nan_code_;
  }

  /// For integers of up to 16 bits.
  template <int Bits>
  KS_HOST_DEVICE std::uint32_t integer(float value) const {
    constexpr float unit_in_last_place = 0x1.8p23F;
    const float clamped = __builtin_fminf(__builtin_fmaxf(value, lowest_), ceiling_);
    return value == value ? bits_of(clamped + unit_in_last_place) & ((1U << Bits) - 1) : 0;
  }

 private:
  KS_HOST_DEVICE static std::uint32_t bits_of(float value) { return detail::bit_cast<std::uint32_t>(value); }
  KS_HOST_DEVICE float limited(float value) const {
    return __builtin_fminf(__builtin_fmaxf(value, -ceiling_), ceiling_);
  }

  bool saturates_;
  std::uint32_t nan_code_ = 0, exponent_to_top_ = 0;
  /// Greater magnitudes get the code of `ceiling_`.
  float lowest_ = 0, ceiling_ = 0;
  float to_rounder_ = 0, smallest_rounder_ = 0, rebias_ = 0, zero_ = 0;
};

}  // namespace kernelscope::elementwise_ops
