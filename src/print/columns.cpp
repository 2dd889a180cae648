#include "print/columns.hpp"

#include <algorithm>

namespace kernelscope {
namespace {

std::string padding(std::string_view text, std::size_t width) {
  return std::string(width - std::min(width, display_width(text)), ' ');
}

}  // namespace

std::size_t display_width(std::string_view text) {
  // A lead byte settles it nearly always: 0xE3 to 0xED start U+3000 to U+D7FF, and 0xF0 starts the emoji's plane.
  std::size_t width = 0;
  for (const unsigned char byte : text) {
    const bool continues = (byte & 0xC0) == 0x80, wide = (byte >= 0xE3 && byte <= 0xED) || byte == 0xF0;
    width += continues ? 0 : wide ? 2 : 1;
  }
  return width;
}

std::string aligned_left(std::string_view text, std::size_t width) { return std::string(text) + padding(text, width); }

std::string aligned_right(std::string_view text, std::size_t width) { return padding(text, width).append(text); }

}  // namespace kernelscope
