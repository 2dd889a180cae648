#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kernelscope {

/// Users' text made safe for a terminal: control characters, direction overrides and invalid UTF-8 become escapes.
std::string printable(std::string_view text);

/// Whether `text` matches a pattern in which `*` stands for any run of characters and `?` for one.
bool matches_glob(std::string_view pattern, std::string_view text);

/// Orders runs of digits by value, so that "layer2" comes before "layer10".
bool natural_less(std::string_view a, std::string_view b);

/// "1 tensor", "2 tensors".
std::string counted(std::int64_t count, std::string_view noun, std::string_view plural_ending = "s");

}  // namespace kernelscope
