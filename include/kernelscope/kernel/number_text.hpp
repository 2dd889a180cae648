#pragma once

#include <cstdint>

#include "kernelscope/codec.hpp"

// The text of `to_string(scalar)` for device code, whose printf cannot find the fewest digits that read back.

namespace kernelscope::detail {

/// An unsigned integer that is wide enough for the ratio of any two doubles. Operands have the same `size`.
class big_number {
 public:
  KS_HOST_DEVICE big_number(int size, std::uint64_t value, int shift) : size_(size) {
    for (int i = 0; i < size_; ++i) {
      const int low = 32 * i - shift;
      words_[i] = static_cast<std::uint32_t>(low <= -32 || low >= 64 ? 0 : low < 0 ? value << -low : value >> low);
    }
  }

  KS_HOST_DEVICE void times_ten() {
    std::uint64_t carry = 0;
    for (int i = 0; i < size_; ++i) {
      carry += std::uint64_t{words_[i]} * 10;
      words_[i] = static_cast<std::uint32_t>(carry);
      carry >>= 32;
    }
  }

  KS_HOST_DEVICE void subtract(const big_number& other) {
    std::uint64_t borrow = 0;
    for (int i = 0; i < size_; ++i) {
      const std::uint64_t difference = std::uint64_t{words_[i]} - other.words_[i] - borrow;
      words_[i] = static_cast<std::uint32_t>(difference);
      borrow = difference >> 63;
    }
  }

  /// Negative, zero or positive.
  KS_HOST_DEVICE int compare(const big_number& other) const {
    int i = size_ - 1;
    while (i > 0 && words_[i] == other.words_[i]) --i;
    return words_[i] < other.words_[i] ? -1 : words_[i] > other.words_[i] ? 1 : 0;
  }

  KS_HOST_DEVICE static constexpr int size_for(int bias, int mantissa_bits) { return (bias + mantissa_bits) / 32 + 3; }

 private:
  std::uint32_t words_[36];
  int size_;
};

/// digits * 10^exponent.
struct decimal {
  std::uint64_t digits;
  int exponent;
};

/// For a finite, positive value of the format. This is Steele and White's method: digits are produced until the
/// number cut there, or the next one up, lies nearer to this value than to its neighbours.
KS_HOST_DEVICE inline decimal shortest_decimal(const dtype_info& format, double value) {
  const auto bits = bit_cast<std::uint64_t>(value);
  const int top = bits >> 52 == 0 ? -1022 : static_cast<int>(bits >> 52) - 1023;
  const int least_top = (format.mantissa_bits == 0 ? 0 : 1) - format.bias;
  const int last_place = (top > least_top ? top : least_top) - format.mantissa_bits;
  const std::uint64_t significand =
      ((bits & low_bits(52)) | (bits >> 52 == 0 ? 0 : std::uint64_t{1} << 52)) >> (last_place - top + 52);
  const bool lower_neighbour_is_near = significand == std::uint64_t{1} << format.mantissa_bits && top > least_top;
  // `encode` rounds up everything above the least value of a format that is only an exponent.
  const bool has_room_above = format.mantissa_bits > 0 || top > least_top;

  // The value is rest / unit. It may be written `below` lower or `above` higher. All count quarters of the last place.
  const int size = big_number::size_for(format.bias, format.mantissa_bits), shift = last_place > 0 ? last_place : 0;
  big_number rest(size, 4 * significand, shift), unit(size, 4, shift - last_place);
  big_number below(size, lower_neighbour_is_near ? 1 : 2, shift), above(size, has_room_above ? 2 : 0, shift);
  const int tie = significand % 2 == 0 ? 1 : 0;

  decimal result{0, 0};
  for (; rest.compare(unit) >= 0; ++result.exponent) unit.times_ten();
  while (true) {
    rest.times_ten();
    below.times_ten();
    above.times_ten();
    --result.exponent;
    result.digits *= 10;
    for (; rest.compare(unit) >= 0; ++result.digits) rest.subtract(unit);
    if (result.digits == 0) continue;
    big_number missing = unit;
    missing.subtract(rest);
    const bool up_is_nearer = missing.compare(rest) < static_cast<int>(result.digits % 2);
    // A narrow float has so few digits that they must also be correctly rounded.
    const bool may_cut = rest.compare(below) < tie && (format.bits > 16 || !up_is_nearer);
    const bool may_raise = missing.compare(above) < tie && (format.bits > 16 || up_is_nearer);
    if (may_raise && (!may_cut || up_is_nearer)) ++result.digits;
    if (may_cut || may_raise) return result;
  }
}

/// A narrow float that four digits give exactly gets them all: e8m0's 0.25 would also read back from "0.2".
KS_HOST_DEVICE inline decimal shown_decimal(const dtype_info& format, double value) {
  if (format.bits <= 16 && value >= 1e-4 && value < 1000) {
    int exponent = 0;
    double scaled = value;
    for (; scaled < 1000; --exponent) scaled *= 10;
    if (scaled == static_cast<std::uint32_t>(scaled)) return {static_cast<std::uint32_t>(scaled), exponent};
  }
  return shortest_decimal(format, value);
}

struct number_text {
  char characters[28];
  int size = 0;

  KS_HOST_DEVICE void put(char character) { characters[size++] = character; }
  KS_HOST_DEVICE void put(const char* text) {
    while (*text != '\0') put(*text++);
  }
};

KS_HOST_DEVICE constexpr int digit_count(std::uint64_t value) {
  int count = 1;
  for (; value >= 10; value /= 10) ++count;
  return count;
}

/// Puts exactly `count` digits, with a point before the last `decimals` of them.
KS_HOST_DEVICE inline void put_digits(number_text& text, std::uint64_t value, int count, int decimals = 0) {
  text.size += count + (decimals > 0 ? 1 : 0);
  char* at = text.characters + text.size;
  for (int i = 1; i <= count; ++i, value /= 10) {
    *--at = static_cast<char>('0' + value % 10);
    if (i == decimals) *--at = '.';
  }
}

KS_HOST_DEVICE inline void put_magnitude(number_text& text, const dtype_info& format, double value) {
  // Below this a whole number prints in full, and from here on every number has an exponent.
  const bool plain = value < (format.bits > 16 ? power_of_two(format.mantissa_bits + 1) : 1e6);
  if (const auto whole = static_cast<std::uint64_t>(plain ? value : 0); static_cast<double>(whole) == value) {
    return put_digits(text, whole, digit_count(whole));
  }
  decimal number = shown_decimal(format, value);
  for (; number.digits % 10 == 0; ++number.exponent) number.digits /= 10;
  const int count = digit_count(number.digits), leading = number.exponent + count - 1;
  if (plain && leading >= -4) {
    return put_digits(text, number.digits, leading < 0 ? count - leading : count, -number.exponent);
  }
  put_digits(text, number.digits, count, count - 1);
  text.put(leading < 0 ? "e-" : "e+");
  const int power = leading < 0 ? -leading : leading;
  put_digits(text, power, power < 100 ? 2 : 3);
}

KS_HOST_DEVICE __attribute__((noinline)) inline number_text text_of(dtype type, std::uint64_t code) {
  const dtype_info format = info(type);
  number_text text;
  if (format.kind == dtype_kind::boolean) {
    text.put((code & 0xFF) != 0 ? "true" : "false");
  } else if (format.kind == dtype_kind::floating) {
    const double value = decode(type, code);
    const std::uint64_t bits = bit_cast<std::uint64_t>(value), magnitude = bits & low_bits(63);
    const auto infinite = bit_cast<std::uint64_t>(infinity());
    if (bits != magnitude && magnitude <= infinite) text.put('-');
    if (magnitude >= infinite) {
      text.put(magnitude == infinite ? "inf" : "nan");
    } else {
      put_magnitude(text, format, bit_cast<double>(magnitude));
    }
  } else {
    const bool negative = format.kind == dtype_kind::signed_integer && sign_extend(code, format.bits) < 0;
    const std::uint64_t magnitude = (negative ? 0 - code : code) & low_bits(format.bits);
    if (negative) text.put('-');
    put_digits(text, magnitude, digit_count(magnitude));
  }
  return text;
}

/// No text of this dtype is longer.
KS_HOST_DEVICE constexpr int longest_text(dtype type) {
  const dtype_info format = info(type);
  if (format.kind == dtype_kind::boolean) return 5;
  if (format.kind == dtype_kind::unsigned_integer) return digit_count(low_bits(format.bits));
  if (format.kind == dtype_kind::signed_integer) return 1 + digit_count(low_bits(format.bits - 1));
  // A sign, the digits, and either "0.000" or a point and an exponent.
  const int digits = digit_count(low_bits(format.mantissa_bits + 1)) + 1;
  return 1 + (digits < 4 ? 4 : digits) + (type == dtype::f64 ? 6 : 5);
}

}  // namespace kernelscope::detail
