#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Laying `printable` text out for a terminal.

namespace kernelscope {

inline constexpr const char* alarm_colour = "\x1b[1;31m";
inline constexpr const char* plain_colour = "\x1b[0m";

/// In character cells. East Asian characters and emoji take two.
std::size_t display_width(std::string_view text);

std::string aligned_left(std::string_view text, std::size_t width);
std::string aligned_right(std::string_view text, std::size_t width);

}  // namespace kernelscope
