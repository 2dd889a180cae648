#include "kernelscope/scalar.hpp"

#include <charconv>
#include <cmath>

namespace kernelscope {
namespace {

/// Below this a number is written without an exponent, and a whole one in full: e4m3fn's 448 would also read back from
/// "450". From here on it gets an exponent, so that no padding zero passes for a digit.
constexpr double largest_plain(dtype type) { return type == dtype::f64 ? 0x1p53 : type == dtype::f32 ? 0x1p24 : 1e6; }
constexpr double smallest_plain = 1e-4;

/// The shortest text that reads back to the same `Float`.
template <class Float>
std::string float_text(Float number, dtype type) {
  const auto size = std::abs(number);
  const bool plain = size == 0 || (size >= static_cast<Float>(smallest_plain) && size < largest_plain(type));
  char text[32];
  const auto style = plain ? std::chars_format::fixed : std::chars_format::scientific;
  return {text, std::to_chars(text, text + sizeof text, number, style).ptr};
}

/// Whether at most four digits give the number exactly, as for 0.25, which e8m0 would also read back from "0.2".
bool has_short_decimal(double size) {
  double scaled = size;
  while (scaled < 1000) scaled *= 10;
  return size >= smallest_plain && scaled < 10000 && scaled == std::trunc(scaled);
}

/// The number with the fewest digits that rounds to `size` in a narrow format, also by way of `float`.
float fewest_digits(dtype type, double size) {
  const std::uint64_t code = encode(type, size);
  const int leading = static_cast<int>(std::floor(std::log10(size)));
  for (int decimals = -leading;; ++decimals) {
    // Only positive powers of ten are exact, and a candidate that lies on a tie must be.
    const double power = std::pow(10.0, std::abs(decimals));
    const double candidate = decimals >= 0 ? std::rint(size * power) / power : std::rint(size / power) * power;
    const auto single = static_cast<float>(candidate);
    if (encode(type, candidate) == code && encode(type, single) == code) return single;
  }
}

std::string narrow_float_text(dtype type, double number) {
  const double size = std::abs(number);
  const bool whole = size == std::trunc(size) && size < largest_plain(type);
  const float shown = whole || has_short_decimal(size) ? static_cast<float>(size) : fewest_digits(type, size);
  return float_text(std::signbit(number) ? -shown : shown, type);
}

}  // namespace

std::string to_string(scalar value) {
  const dtype_info format = info(value.type);
  if (format.kind == dtype_kind::boolean) return value != 0 ? "true" : "false";
  if (format.kind == dtype_kind::signed_integer) return std::to_string(detail::sign_extend(value.code, format.bits));
  if (format.kind == dtype_kind::unsigned_integer) return std::to_string(value.code & detail::low_bits(format.bits));
  const double number = value;
  if (std::isnan(number)) return "nan";
  if (value.type == dtype::f64 || std::isinf(number)) return float_text(number, value.type);
  if (value.type == dtype::f32) return float_text(static_cast<float>(number), value.type);
  return narrow_float_text(value.type, number);
}

}  // namespace kernelscope
