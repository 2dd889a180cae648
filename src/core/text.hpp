#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace kernelscope {

/// Users' text made safe for a terminal: control characters, direction overrides and invalid UTF-8 become escapes.
std::string printable(std::string_view text);

/// Whether `text` matches a pattern in which `*` stands for any run of characters and `?` for one.
bool matches_glob(std::string_view pattern, std::string_view text);

constexpr bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// The length of the run of digits that the text starts with.
std::size_t leading_digits(std::string_view text);

/// Unset unless all of the text is one decimal integer that fits.
std::optional<std::int64_t> parse_integer(std::string_view text);

/// Digits only, and few enough that sums of two cannot overflow.
std::optional<std::int64_t> whole_number(std::string_view text);

/// Orders runs of digits by value, so that "layer2" comes before "layer10".
bool natural_less(std::string_view a, std::string_view b);

/// "1 tensor", "2 tensors".
std::string counted(std::int64_t count, std::string_view noun, std::string_view plural_ending = "s");

}  // namespace kernelscope
