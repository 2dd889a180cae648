#include "io/formats/text/number.hpp"

#include <algorithm>
#include <charconv>
#include <limits>
#include <string>

#include "core/text.hpp"

namespace kernelscope::io {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity(),
                 not_a_number = std::numeric_limits<double>::quiet_NaN();
/// For a value that is not rounded: no power of ten this small is a double.
constexpr int exact = -400;

bool starts_with_word(std::string_view text, std::string_view lower) {
  const auto same = [](char a, char b) { return a == (b >= 'A' && b <= 'Z' ? b - 'A' + 'a' : b); };
  return text.size() >= lower.size() && std::equal(lower.begin(), lower.end(), text.begin(), same);
}

bool is_word(std::string_view text, std::string_view lower) {
  return text.size() == lower.size() && starts_with_word(text, lower);
}

bool accept(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, leading_digits(text));
  text.remove_prefix(digits.size());
  return digits;
}

std::optional<written_number> parse_word(std::string_view text) {
  if (is_word(text, "inf") || is_word(text, "infinity") || text == "∞") return {{infinity}};
  if (is_word(text, "nan") || (starts_with_word(text, "nan(") && text.ends_with(')'))) return {{not_a_number}};
  if (is_word(text, "true")) return {{1, 1}};
  if (is_word(text, "false")) return {{0, 0}};
  // Microsoft's old C library.
  if (text.starts_with("1.#INF")) return {{infinity}};
  if (text.starts_with("1.#IND") || text.starts_with("1.#QNAN") || text.starts_with("1.#SNAN")) return {{not_a_number}};
  return {};
}

/// What "%a" writes. Without its exponent, "0x3f800000" is more likely a float's bits than a number.
std::optional<written_number> parse_hex_float(std::string_view text) {
  if (text.find_first_of("pP") == std::string_view::npos || text.starts_with('-')) return {};
  double value = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value, std::chars_format::hex);
  if (problem != std::errc() || end != text.data() + text.size()) return {};
  return {{value, {}, exact, -exact}};
}

bool accept_group_separator(std::string_view& text, char decimal_mark) {
  // After the ASCII ones: no-break spaces in UTF-8 and in Windows-1252, and a typographic apostrophe.
  for (const char* const separator : {decimal_mark == '.' ? "," : ".", " ", "'", "\u00a0", "\u202f", "\xa0", "’"}) {
    if (accept(text, separator)) return true;
  }
  return false;
}

/// The digits before the decimal mark, without separators. Unset if a group of them is not three long.
std::optional<std::string> take_whole_part(std::string_view& text, number_style style) {
  constexpr std::size_t group_digits = 3;
  std::string digits(take_digits(text));
  const bool may_have_groups = style.grouped && !digits.empty() && digits.size() <= group_digits && digits[0] != '0';
  while (may_have_groups && accept_group_separator(text, style.decimal_mark)) {
    const std::string_view group = take_digits(text);
    if (group.size() != group_digits) return {};
    digits += group;
  }
  return digits;
}

/// Of "e-5", or of Fortran's "D+05". No text at all is 0.
std::optional<std::int64_t> parse_exponent(std::string_view text) {
  constexpr std::size_t most_digits = 9;
  if (text.empty()) return 0;
  if (text.find_first_of("eEdD") != 0) return {};
  text.remove_prefix(1);
  const bool negative = accept(text, "-");
  if (!negative) accept(text, "+");
  const std::optional<std::int64_t> size = whole_number(text);
  if (!size || text.size() > most_digits) return {};
  return negative ? -*size : *size;
}

/// The digits times ten to the exponent.
written_number scaled_digits(std::string digits, std::int64_t exponent) {
  written_number number{.last_digit = static_cast<int>(std::clamp<std::int64_t>(exponent, exact, -exact))};
  number.significant_digits = digits.end() - std::ranges::find_if(digits, [](char digit) { return digit != '0'; });
  digits.append("e").append(std::to_string(exponent));
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number.value).ec != std::errc()) {
    number.value = exponent + number.significant_digits > 0 ? infinity : 0;
  }
  return number;
}

std::optional<std::uint64_t> unsigned_of(std::string_view digits) {
  std::uint64_t integer = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), integer).ec != std::errc()) return {};
  return integer;
}

std::optional<written_number> parse_decimal(std::string_view text, number_style style) {
  std::optional<std::string> digits = take_whole_part(text, style);
  if (!digits) return {};
  const std::optional<std::uint64_t> integer = text.empty() ? unsigned_of(*digits) : std::nullopt;
  const std::string_view fraction = accept(text, {&style.decimal_mark, 1}) ? take_digits(text) : "";
  *digits += fraction;
  if (digits->empty()) return {};
  const std::optional<std::int64_t> exponent = parse_exponent(text);
  if (!exponent) return {};
  written_number number = scaled_digits(std::move(*digits), *exponent - std::ssize(fraction));
  number.integer = integer;
  return number;
}

}  // namespace

std::optional<written_number> parse_number(std::string_view text, number_style style) {
  const bool negative = accept(text, "-") || accept(text, "−");
  if (!negative) accept(text, "+");
  std::optional<written_number> number = parse_decimal(text, style);
  if (!number) number = starts_with_word(text, "0x") ? parse_hex_float(text.substr(2)) : parse_word(text);
  if (!number || !negative) return number;
  number->value = -number->value;
  // No integer is -0, or below -2^63.
  const std::uint64_t magnitude = number->integer.value_or(0);
  number->integer.reset();
  if (magnitude != 0 && magnitude <= std::uint64_t{1} << 63) number->integer = 0 - magnitude;
  return number;
}

bool is_missing_value(std::string_view text) {
  constexpr std::string_view words[] = {"na", "n/a", "null", "none", "-", "?", "#n/a", "#nv", "#name?"};
  const bool spreadsheet_error =
      text.starts_with('#') && text.ends_with('!') && text.find(' ') == std::string_view::npos;
  return spreadsheet_error ||
         std::any_of(std::begin(words), std::end(words), [&](auto word) { return is_word(text, word); });
}

}  // namespace kernelscope::io
