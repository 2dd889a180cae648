#include "kernelscope/scalar.hpp"

#include <charconv>
#include <cmath>

#include "core/format.hpp"

namespace kernelscope {
namespace {

/// A whole number that has no more digits than this prints in full: e4m3fn's 448 would also read back from "450".
constexpr double largest_written_out = 1e6;

std::string shortest_text(scalar value) {
  const double number = value;
  if (number == std::trunc(number) && std::abs(number) < largest_written_out) return formatted("{}", number);
  for (int decimals = 0;; ++decimals) {
    const std::string text = formatted("{:.{}e}", number, decimals);
    double read_back = 0;
    std::from_chars(text.data(), text.data() + text.size(), read_back);
    // Under saturation any larger number would do for the largest value, so it must round there unaided.
    const bool in_range = info(value.type).specials != special_values::none || std::abs(read_back) <= std::abs(number);
    if (in_range && decode(value.type, encode(value.type, read_back)) == number) return formatted("{}", read_back);
  }
}

}  // namespace

std::string to_string(scalar value) {
  const dtype_info format = info(value.type);
  if (format.kind == dtype_kind::boolean) return value != 0 ? "true" : "false";
  if (format.kind == dtype_kind::signed_integer) return std::to_string(detail::sign_extend(value.code, format.bits));
  if (format.kind == dtype_kind::unsigned_integer) return std::to_string(value.code & detail::low_bits(format.bits));
  const double number = value;
  if (std::isnan(number)) return "nan";
  if (value.type == dtype::f64 || std::isinf(number)) return formatted("{}", number);
  if (value.type == dtype::f32) return formatted("{}", static_cast<float>(number));
  return shortest_text(value);
}

}  // namespace kernelscope
