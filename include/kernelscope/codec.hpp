#pragma once

#include <cstdint>

#include "kernelscope/detail/host_device.hpp"
#include "kernelscope/dtype.hpp"

// The one decoder and encoder, for host and device. A "code" is an element's bits in the low end of an integer.

namespace kernelscope {

/// What a value becomes when it rounds past a float format's range. Integers always saturate.
enum class overflow : std::uint8_t {
  nonfinite,  ///< Infinity; NaN if the format has no infinity; the largest value if it has neither. As ml_dtypes.
  saturate,   ///< The largest finite value, also for an infinite input. As CUDA's fp8 constructors.
};

namespace detail {

KS_HOST_DEVICE constexpr std::uint64_t low_bits(int count) {
  return count >= 64 ? ~std::uint64_t{0} : (std::uint64_t{1} << count) - 1;
}

/// 2^exponent, for -1022 <= exponent <= 1023.
KS_HOST_DEVICE inline double power_of_two(int exponent) {
  return bit_cast<double>(static_cast<std::uint64_t>(exponent + 1023) << 52);
}

KS_HOST_DEVICE inline double infinity() { return bit_cast<double>(std::uint64_t{0x7FF} << 52); }
KS_HOST_DEVICE inline double quiet_nan() { return bit_cast<double>(std::uint64_t{0xFFF} << 51); }

KS_HOST_DEVICE constexpr std::int64_t sign_extend(std::uint64_t code, int bits) {
  return static_cast<std::int64_t>(code << (64 - bits)) >> (64 - bits);
}

KS_HOST_DEVICE constexpr std::uint64_t largest_finite_code(const dtype_info& format) {
  const std::uint64_t ones = low_bits(format.exponent_bits + format.mantissa_bits);
  if (format.specials == special_values::ieee) return ones - (std::uint64_t{1} << format.mantissa_bits);
  return format.specials == special_values::nan_all_ones ? ones - 1 : ones;
}

/// Formats without a NaN give -0, as ml_dtypes does.
KS_HOST_DEVICE constexpr std::uint64_t nan_code(const dtype_info& format) {
  const int magnitude_bits = format.exponent_bits + format.mantissa_bits;
  if (format.specials == special_values::ieee) return low_bits(format.exponent_bits + 1) << (format.mantissa_bits - 1);
  return format.specials == special_values::nan_all_ones ? low_bits(magnitude_bits)
                                                         : std::uint64_t{1} << magnitude_bits;
}

KS_HOST_DEVICE inline double decode_narrow_float(const dtype_info& format, std::uint64_t code) {
  const int magnitude_bits = format.exponent_bits + format.mantissa_bits;
  const std::uint64_t magnitude = code & low_bits(magnitude_bits), largest = largest_finite_code(format);
  const bool negative = magnitude_bits < format.bits && (code >> magnitude_bits & 1) != 0;
  if (format.specials == special_values::nan_sign_only && negative && magnitude == 0) return quiet_nan();
  double value = 0;
  if (magnitude > largest) {
    value = format.specials == special_values::ieee && magnitude == largest + 1 ? infinity() : quiet_nan();
  } else {
    const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
    const bool subnormal = exponent == 0 && format.mantissa_bits > 0;
    const int significand =
        static_cast<int>(magnitude & low_bits(format.mantissa_bits)) + (subnormal ? 0 : 1 << format.mantissa_bits);
    value = significand * power_of_two((subnormal ? 1 : exponent) - format.bias - format.mantissa_bits);
  }
  return negative ? -value : value;
}

KS_HOST_DEVICE inline std::uint64_t encode_narrow_float(const dtype_info& format, double value, overflow rule) {
  if (value != value) return nan_code(format);
  const auto bits = bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = bits >> 63 << (format.bits - 1), largest = largest_finite_code(format);
  const int exponent = static_cast<int>(bits >> 52 & 0x7FF) - 1023 + format.bias;
  const int dropped = 52 - format.mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
  std::uint64_t magnitude = 0;
  if (dropped <= 53) {
    const std::uint64_t significand = (bits & low_bits(52)) | std::uint64_t{1} << 52;
    const std::uint64_t rounded = (significand + low_bits(dropped - 1) + (significand >> dropped & 1)) >> dropped;
    // The implicit bit, and any carry out of the mantissa, add to the exponent field.
    magnitude = rounded + (exponent < 1 ? 0 : static_cast<std::uint64_t>(exponent - 1) << format.mantissa_bits);
  }
  if (magnitude > largest) {
    if (rule == overflow::saturate || format.specials == special_values::none) return sign | largest;
    return sign | (format.specials == special_values::ieee ? largest + 1 : nan_code(format));
  }
  return magnitude == 0 && format.specials == special_values::nan_sign_only ? 0 : sign | magnitude;
}

/// A format that is only an exponent has no sign and no zero. Ties round up, and so does everything between its two
/// smallest values: that is what ml_dtypes and PyTorch do.
KS_HOST_DEVICE inline std::uint64_t encode_exponent(const dtype_info& format, double value, overflow rule) {
  if (value != value || (value <= 0 && rule == overflow::nonfinite)) return nan_code(format);
  if (value <= power_of_two(-format.bias)) return 0;
  const int exponent = static_cast<int>((bit_cast<std::uint64_t>(value) + (std::uint64_t{1} << 51)) >> 52) - 1023;
  const auto code = static_cast<std::uint64_t>(exponent + format.bias < 1 ? 1 : exponent + format.bias);
  if (code <= largest_finite_code(format)) return code;
  return rule == overflow::saturate ? largest_finite_code(format) : nan_code(format);
}

KS_HOST_DEVICE inline std::uint64_t encode_integer(const dtype_info& format, double value) {
  if (value != value) return 0;
  const bool is_signed = format.kind == dtype_kind::signed_integer;
  const int magnitude_bits = format.bits - (is_signed ? 1 : 0);
  const double rounded = __builtin_rint(value), limit = power_of_two(magnitude_bits);
  if (rounded >= limit) return low_bits(magnitude_bits);
  if (!is_signed) return rounded <= 0 ? 0 : static_cast<std::uint64_t>(rounded);
  if (rounded <= -limit) return std::uint64_t{1} << magnitude_bits;
  return static_cast<std::uint64_t>(static_cast<std::int64_t>(rounded)) & low_bits(format.bits);
}

}  // namespace detail

/// The value of a code. It is exact, except that 64-bit integers beyond 2^53 round to nearest.
KS_HOST_DEVICE inline double decode(dtype type, std::uint64_t code) {
  if (type == dtype::f64) return detail::bit_cast<double>(code);
  if (type == dtype::f32) return detail::bit_cast<float>(static_cast<std::uint32_t>(code));
  const dtype_info format = info(type);
  if (format.kind == dtype_kind::floating) return detail::decode_narrow_float(format, code);
  if (format.kind == dtype_kind::signed_integer) return static_cast<double>(detail::sign_extend(code, format.bits));
  if (format.kind == dtype_kind::boolean) return (code & 0xFF) != 0 ? 1 : 0;
  return static_cast<double>(code & detail::low_bits(format.bits));
}

/// The code nearest to a value, with ties to even. NaN becomes 0 in an integer type.
KS_HOST_DEVICE inline std::uint64_t encode(dtype type, double value, overflow rule = overflow::nonfinite) {
  const dtype_info format = info(type);
  if (type == dtype::f64) {
    const auto code = detail::bit_cast<std::uint64_t>(value);
    const bool infinite = value == detail::infinity() || value == -detail::infinity();
    return rule == overflow::saturate && infinite ? code - 1 : code;
  }
  if (format.kind == dtype_kind::boolean) return value != 0 ? 1 : 0;
  if (format.kind != dtype_kind::floating) return detail::encode_integer(format, value);
  if (format.mantissa_bits == 0) return detail::encode_exponent(format, value, rule);
  return detail::encode_narrow_float(format, value, rule);
}

}  // namespace kernelscope
