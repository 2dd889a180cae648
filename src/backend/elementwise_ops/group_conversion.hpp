#pragma once

#include <cstdint>
#include <type_traits>

#include "backend/elementwise_ops/code_group.hpp"
#include "backend/elementwise_ops/conversion.hpp"
#include "backend/elementwise_ops/float_encoder.hpp"

// `convert_code` for a group of elements at a time. Only the two widths are known at compile time, so 36 kernels serve
// every pair of dtypes, and the choice among the dtypes of a width is made once for the group.

#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#define KS_UNROLL_ON_DEVICE _Pragma("unroll")
#else
#define KS_UNROLL_ON_DEVICE
#endif

namespace kernelscope::elementwise_ops {

/// Fills one 16-byte access of the wider side, if that leaves both sides on whole bytes.
constexpr int group_length(int from_bits, int to_bits) {
  const int wider = from_bits > to_bits ? from_bits : to_bits;
  const int length = wider == 6 ? 16 : 128 / wider;
  return length * from_bits % 8 == 0 && length * to_bits % 8 == 0 ? length : 2 * length;
}

template <int FromBits, int ToBits>
struct group_shape {
  static constexpr int length = group_length(FromBits, ToBits);
  static constexpr bool is_table = FromBits <= 8;
  using input = code_group<FromBits, length>;
  using output = code_group<ToBits, length>;
};

/// For sources of up to 8 bits: the result of each code.
template <int FromBits, int ToBits>
struct alignas(4) alignas(unsigned_for<ToBits>) table_conversion : group_shape<FromBits, ToBits> {
  using shape = group_shape<FromBits, ToBits>;

  table_conversion(dtype from, dtype to, overflow rule) {
    for (unsigned code = 0; code < 1U << FromBits; ++code) {
      results[code] = static_cast<unsigned_for<ToBits>>(convert_code(from, to, code, rule));
    }
  }

  KS_HOST_DEVICE typename shape::output operator()(const typename shape::input& codes) const {
    typename shape::output converted{};
    KS_UNROLL_ON_DEVICE
    for (int i = 0; i < shape::length; ++i) converted.put(i, results[codes[i]]);
    return converted;
  }

  unsigned_for<ToBits> results[1 << FromBits];
};

/// Leaves the last bit set if any were dropped, so that a later rounding to 22 bits or fewer is the only one.
KS_HOST_DEVICE inline float float_rounded_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const std::uint32_t overshoots = __builtin_fabs(static_cast<double>(nearest)) > __builtin_fabs(value) ? 1 : 0;
  const std::uint32_t inexact = nearest != value ? 1 : 0;
  return detail::bit_cast<float>((detail::bit_cast<std::uint32_t>(nearest) - overshoots) | inexact);
}

KS_HOST_DEVICE inline float float_of_f16(std::uint32_t code) {
#if defined(__CUDA_ARCH__)
  float value = 0;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<std::uint16_t>(code)));
  return value;
#elif defined(__HIP_DEVICE_COMPILE__)
  return detail::bit_cast<_Float16>(static_cast<std::uint16_t>(code));
#else
  return static_cast<float>(decode(dtype::f16, code));
#endif
}

/// For sources of 16 bits or more. Within one dtype it keeps no NaN's payload, so it is not for a plain copy.
template <int FromBits, int ToBits>
class arithmetic_conversion : public group_shape<FromBits, ToBits> {
 public:
  using shape = group_shape<FromBits, ToBits>;
  using input = typename shape::input;
  using output = typename shape::output;

  arithmetic_conversion(dtype from, dtype to, overflow rule)
      : from_(from), to_(to), from_kind_(info(from).kind), to_kind_(info(to).kind), rule_(rule), encoder_(to, rule) {}

  KS_HOST_DEVICE output operator()(const input& codes) const {
    if constexpr (FromBits == 64 && ToBits == 64) {
      if (from_kind_ != dtype_kind::floating) return each(codes, [&](code bits) { return from_wide_integer(bits); });
    }
    return encode_all(decode_all(codes));
  }

 private:
  using code = typename input::code;
  /// Holds a value exactly, or else rounded to odd with at least two bits more than the result has.
  using real = std::conditional_t<FromBits == 16 || ToBits <= 16, float, double>;

  struct values {
    real of[shape::length];

    KS_HOST_DEVICE real operator[](int i) const { return of[i]; }
  };

  template <class Group, class Encode>
  KS_HOST_DEVICE static output each(const Group& group, const Encode& encode_one) {
    output converted{};
    KS_UNROLL_ON_DEVICE
    for (int i = 0; i < shape::length; ++i) converted.put(i, static_cast<typename output::code>(encode_one(group[i])));
    return converted;
  }

  template <class Decode>
  KS_HOST_DEVICE static values decoded(const input& codes, const Decode& decode_one) {
    values result;
    KS_UNROLL_ON_DEVICE
    for (int i = 0; i < shape::length; ++i) {
      const auto value = decode_one(codes[i]);
      if constexpr (sizeof value > sizeof(real)) {
        result.of[i] = float_rounded_to_odd(value);
      } else {
        result.of[i] = value;
      }
    }
    return result;
  }

  KS_HOST_DEVICE values decode_all(const input& codes) const {
    if (from_kind_ != dtype_kind::floating) return decoded(codes, [&](code bits) { return integer_value(bits); });
    if constexpr (FromBits == 16) {
      if (from_ == dtype::f16) return decoded(codes, [](code bits) { return float_of_f16(bits); });
      return decoded(codes, [](code bits) { return detail::bit_cast<float>(bits << 16); });
    } else {
      using own = std::conditional_t<FromBits == 32, float, double>;
      return decoded(codes, [](code bits) { return detail::bit_cast<own>(bits); });
    }
  }

  KS_HOST_DEVICE auto integer_value(code bits) const {
    const code sign = from_kind_ == dtype_kind::signed_integer ? code{1} << (FromBits - 1) : 0;
    // A code, with its sign flipped, counts up from the type's lowest value. It fits the low end of a mantissa.
    if constexpr (FromBits == 16) {
      const std::uint32_t zero = detail::bit_cast<std::uint32_t>(0x1p23F) | sign;
      return detail::bit_cast<float>(zero ^ bits) - detail::bit_cast<float>(zero);
    } else if constexpr (FromBits == 32) {
      const std::uint64_t zero = detail::bit_cast<std::uint64_t>(0x1p52) | sign;
      return detail::bit_cast<double>(zero ^ bits) - detail::bit_cast<double>(zero);
    } else {
      const bool negative = (bits & sign) != 0;
      const double magnitude = rounded_to_odd(negative ? 0 - bits : bits);
      return negative ? -magnitude : magnitude;
    }
  }

  KS_HOST_DEVICE output encode_all(const values& all) const {
    if constexpr (ToBits <= 16) {
      return encode_narrow(all);
    } else if (to_kind_ != dtype_kind::floating) {
      dtype_info format = info(ToBits == 32 ? dtype::i32 : dtype::i64);
      format.kind = to_kind_;
      return each(all, [&](real value) { return detail::encode_integer(format, value); });
    } else if constexpr (ToBits == 32) {
      return each(all, [&](real value) { return encoder_.f32(static_cast<float>(value)); });
    } else {
      return each(all, [&](real value) { return encode_result(dtype::f64, value, rule_); });
    }
  }

  KS_HOST_DEVICE output encode_narrow(const values& all) const {
    if constexpr (ToBits == 16) {
      if (to_ == dtype::bf16) return each(all, [&](float value) { return encoder_.bf16(value); });
    } else if constexpr (ToBits == 8) {
      if (to_ == dtype::e8m0) return each(all, [&](float value) { return encoder_.e8m0(value); });
      if (to_ == dtype::boolean) return each(all, [](float value) { return value != 0 ? 1U : 0U; });
    }
    if (ToBits == 6 || to_kind_ == dtype_kind::floating) {
      return each(all, [&](float value) { return encoder_.short_range<ToBits>(value); });
    }
    return each(all, [&](float value) { return encoder_.integer<ToBits>(value); });
  }

  /// No float holds every 64-bit integer.
  KS_HOST_DEVICE std::uint64_t from_wide_integer(std::uint64_t bits) const {
    const bool is_signed = from_kind_ == dtype_kind::signed_integer;
    if (to_kind_ == dtype_kind::floating) {
      const double value = is_signed ? static_cast<double>(static_cast<std::int64_t>(bits)) : static_cast<double>(bits);
      return detail::bit_cast<std::uint64_t>(value);
    }
    if (to_kind_ == from_kind_ || bits >> 63 == 0) return bits;
    return is_signed ? 0 : detail::low_bits(63);
  }

  dtype from_, to_;
  dtype_kind from_kind_, to_kind_;
  overflow rule_;
  float_encoder encoder_;
};

template <int FromBits, int ToBits>
using group_conversion = std::conditional_t<group_shape<FromBits, ToBits>::is_table, table_conversion<FromBits, ToBits>,
                                            arithmetic_conversion<FromBits, ToBits>>;

/// Calls `function(std::integral_constant<int, bits>{})` for a width that a dtype has.
template <class Function>
auto visit_width(int bits, const Function& function) {
  if (bits == 4) return function(std::integral_constant<int, 4>{});
  if (bits == 6) return function(std::integral_constant<int, 6>{});
  if (bits == 8) return function(std::integral_constant<int, 8>{});
  if (bits == 16) return function(std::integral_constant<int, 16>{});
  if (bits == 32) return function(std::integral_constant<int, 32>{});
  return function(std::integral_constant<int, 64>{});
}

}  // namespace kernelscope::elementwise_ops
