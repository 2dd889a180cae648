#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kernelscope::io {

struct written_number {
  double value = 0;
  /// Set if it is written as a whole number that fits i64 or u64. Two's complement if `value` is negative.
  std::optional<std::uint64_t> integer;
  /// The last digit counts in units of 10 to this power.
  int last_digit = 0;
  std::int64_t significant_digits = 0;
};

struct number_style {
  char decimal_mark = '.';
  /// Whether thousands may be set apart, by the other mark, a space or an apostrophe.
  bool grouped = false;
};

/// Takes what printf, Python, Fortran and spreadsheets write, in any locale of the process.
std::optional<written_number> parse_number(std::string_view text, number_style style);

/// Whether the text is how a program writes that a value is missing or failed, such as "N/A" or "#DIV/0!".
bool is_missing_value(std::string_view text);

/// Whether it has only digits and signs.
inline bool is_whole(std::string_view cell) { return cell.find_first_not_of("+-0123456789") == std::string_view::npos; }

}  // namespace kernelscope::io
