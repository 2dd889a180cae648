#include "core/text.hpp"

#include <algorithm>
#include <charconv>

#include "core/format.hpp"

namespace kernelscope {
namespace {

struct code_point {
  std::uint32_t value = 0;
  std::size_t bytes = 0;  // 0 if the text does not start with valid UTF-8
};

code_point first_code_point(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC0 || lead >= 0xF8) return {};
  const std::size_t bytes = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (text.size() < bytes) return {};
  std::uint32_t value = lead & (0x7FU >> bytes);
  for (std::size_t i = 1; i < bytes; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xC0) != 0x80) return {};
    value = value << 6 | (next & 0x3F);
  }
  constexpr std::uint32_t smallest_of_length[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = value >= 0xD800 && value <= 0xDFFF;
  if (value < smallest_of_length[bytes] || value > 0x10FFFF || surrogate) return {};
  return {value, bytes};
}

bool disturbs_terminal(std::uint32_t c) {
  const bool control = c < 0x20 || (c >= 0x7F && c <= 0x9F);
  const bool separator_or_direction = (c >= 0x2028 && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
  return control || separator_or_direction;
}

/// Removes the leading digits from `text` and returns them without leading zeros.
std::string_view take_number(std::string_view& text) {
  std::string_view digits = text.substr(0, leading_digits(text));
  text.remove_prefix(digits.size());
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const code_point next = first_code_point(text);
    if (next.bytes != 0 && !disturbs_terminal(next.value)) {
      result += text.substr(0, next.bytes);
    } else if (next.bytes <= 1) {
      result += formatted("\\x{:02x}", static_cast<unsigned char>(text[0]));
    } else {
      result += formatted("\\u{:04x}", next.value);
    }
    text.remove_prefix(std::max<std::size_t>(next.bytes, 1));
  }
  return result;
}

bool matches_glob(std::string_view pattern, std::string_view text) {
  std::size_t p = 0, t = 0, last_star = std::string_view::npos, resume = 0;
  while (t < text.size()) {
    if (p < pattern.size() && pattern[p] == '*') {
      last_star = p++;
      resume = t;
    } else if (p < pattern.size() && (pattern[p] == '?' || pattern[p] == text[t])) {
      t += pattern[p++] == '?' ? std::max<std::size_t>(first_code_point(text.substr(t)).bytes, 1) : 1;
    } else if (last_star != std::string_view::npos) {
      p = last_star + 1;
      t = ++resume;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of('*', p) == std::string_view::npos;
}

std::size_t leading_digits(std::string_view text) {
  return static_cast<std::size_t>(std::find_if_not(text.begin(), text.end(), is_digit) - text.begin());
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (problem != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

std::optional<std::int64_t> whole_number(std::string_view text) {
  constexpr std::size_t most_digits = 18;
  return text.size() <= most_digits && leading_digits(text) == text.size() ? parse_integer(text) : std::nullopt;
}

bool natural_less(std::string_view a, std::string_view b) {
  std::string_view x = a, y = b;
  while (!x.empty() && !y.empty()) {
    if (is_digit(x[0]) && is_digit(y[0])) {
      const std::string_view m = take_number(x), n = take_number(y);
      if (m != n) return m.size() != n.size() ? m.size() < n.size() : m < n;
    } else if (x[0] != y[0]) {
      return x.substr(0, 1) < y.substr(0, 1);
    } else {
      x.remove_prefix(1);
      y.remove_prefix(1);
    }
  }
  // Names that differ only in leading zeros still need an order.
  return x.empty() && y.empty() ? a < b : x.empty();
}

std::string counted(std::int64_t count, std::string_view noun, std::string_view plural_ending) {
  return formatted("{} {}{}", count, noun, count == 1 ? "" : plural_ending);
}

}  // namespace kernelscope
