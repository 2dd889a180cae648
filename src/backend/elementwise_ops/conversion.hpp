#pragma once

#include <cstdint>

#include "core/layout.hpp"

namespace kernelscope::elementwise_ops {

/// `encode`, with one NaN for all: processors differ in the sign and payload that they pass on.
KS_HOST_DEVICE inline std::uint64_t encode_result(dtype type, double value, overflow rule = overflow::nonfinite) {
  return encode(type, value == value ? value : detail::quiet_nan(), rule);
}

KS_HOST_DEVICE inline double value_at_offset(const layout& source, std::int64_t offset) {
  return decode(source.type, source.code_at_offset(offset));
}

/// Drops bits down to 53 and leaves the last one set if any were, so that a later rounding to fewer is the only one.
KS_HOST_DEVICE inline double rounded_to_odd(std::uint64_t magnitude) {
  constexpr std::uint64_t dropped = 0x7FF;
  if (magnitude >> 53 == 0) return static_cast<double>(magnitude);
  return static_cast<double>((magnitude & ~dropped) | ((magnitude & dropped) != 0 ? dropped + 1 : 0));
}

/// From an integer's code, without passing through a float that might not hold it.
KS_HOST_DEVICE inline std::uint64_t convert_integer(dtype from, dtype to, std::uint64_t code, overflow rule) {
  const dtype_info source = info(from), target = info(to);
  const bool negative = source.kind == dtype_kind::signed_integer && detail::sign_extend(code, source.bits) < 0;
  const std::uint64_t magnitude = (negative ? 0 - code : code) & detail::low_bits(source.bits);
  if (target.kind == dtype_kind::floating || target.kind == dtype_kind::boolean) {
    const double size = to == dtype::f64 ? static_cast<double>(magnitude) : rounded_to_odd(magnitude);
    return encode(to, negative ? -size : size, rule);
  }
  const bool is_signed = target.kind == dtype_kind::signed_integer;
  const std::uint64_t largest = detail::low_bits(target.bits - (is_signed ? 1 : 0));
  if (!negative) return magnitude < largest ? magnitude : largest;
  return is_signed ? (0 - (magnitude <= largest ? magnitude : largest + 1)) & detail::low_bits(target.bits) : 0;
}

/// A copy within one dtype keeps every bit, so poison survives it.
KS_HOST_DEVICE inline std::uint64_t convert_code(dtype from, dtype to, std::uint64_t code, overflow rule) {
  if (from == to && rule == overflow::nonfinite) return code;
  const dtype_kind kind = info(from).kind;
  if (kind == dtype_kind::floating || kind == dtype_kind::boolean) return encode_result(to, decode(from, code), rule);
  return convert_integer(from, to, code, rule);
}

struct conversion {
  layout source;
  overflow rule;

  KS_HOST_DEVICE std::uint64_t code(dtype to, std::int64_t flat) const {
    return convert_code(source.type, to, source.code_at(flat), rule);
  }
};

struct split_sum {
  layout first_part;
  std::int64_t parts;
  std::int64_t part_stride;

  KS_HOST_DEVICE std::uint64_t code(dtype to, std::int64_t flat) const {
    const std::int64_t offset = first_part.offset_of(flat);
    if (!is_floating(first_part.type)) {
      return convert_integer(dtype::i64, to, sum<std::int64_t>(offset), overflow::nonfinite);
    }
    return encode_result(to, first_part.type == dtype::f64 ? sum<double>(offset) : sum<float>(offset));
  }

 private:
  template <class Sum>
  KS_HOST_DEVICE Sum sum(std::int64_t offset) const {
    Sum total = 0;
    for (std::int64_t part = 0; part < parts; ++part) {
      total += static_cast<Sum>(value_at_offset(first_part, offset + part * part_stride));
    }
    return total;
  }
};

struct page_walk {
  /// The elements of the first slot of the first page.
  layout first_slot;
  layout block_table;
  std::int64_t slots;
  std::int64_t page_stride;
  std::int64_t slot_stride;

  KS_HOST_DEVICE std::uint64_t code(dtype /*to*/, std::int64_t flat) const {
    const std::int64_t token = flat / first_slot.size;
    const auto page = static_cast<std::int64_t>(block_table.code_at(token / slots));
    return first_slot.code_at_offset(page * page_stride + token % slots * slot_stride +
                                     first_slot.offset_of(flat % first_slot.size));
  }
};

}  // namespace kernelscope::elementwise_ops
