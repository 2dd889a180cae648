#include "io/formats/text/encoding.hpp"

#include <algorithm>

#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

constexpr std::size_t sample_bytes = 4096;
/// Ctrl-Z, with which some Windows programs end a file.
constexpr char end_of_file = '\x1a';

enum class encoding { narrow, utf16_little, utf16_big };

encoding find_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe")) return encoding::utf16_little;
  if (bytes.starts_with("\xfe\xff")) return encoding::utf16_big;
  // Without a mark, UTF-16 shows in the zero half of a first character that is ASCII.
  if (bytes.size() < 2 || (bytes[0] == 0) == (bytes[1] == 0)) return encoding::narrow;
  return bytes[1] == 0 ? encoding::utf16_little : encoding::utf16_big;
}

/// Each half of a surrogate pair is encoded by itself. Those occur only in titles, which are skipped.
std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::string text;
  text.reserve(bytes.size() / 2);
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    const unsigned first = static_cast<unsigned char>(bytes[at]), second = static_cast<unsigned char>(bytes[at + 1]);
    const unsigned unit = big_endian ? first << 8 | second : second << 8 | first;
    if (unit >= 0x800) text += static_cast<char>(0xE0 | unit >> 12);
    if (unit >= 0x80) text += static_cast<char>(unit >= 0x800 ? 0x80 | (unit >> 6 & 0x3F) : 0xC0 | unit >> 6);
    text += static_cast<char>(unit >= 0x80 ? 0x80 | (unit & 0x3F) : unit);
  }
  return text;
}

std::string sample_of(std::string_view bytes) {
  std::string storage;
  const bool wide = find_encoding(bytes) != encoding::narrow;
  const std::size_t length = std::min(bytes.size(), sample_bytes);
  return std::string(decode_text(bytes.substr(0, wide ? length / 2 * 2 : length), storage));
}

}  // namespace

bool has_control_characters(std::string_view bytes) {
  const std::string text = sample_of(bytes);
  return std::any_of(text.begin(), text.end(), [](unsigned char c) { return c < ' ' && (c < '\t' || c > '\r'); });
}

bool is_mostly_ascii(std::string_view bytes) {
  const std::string text = sample_of(bytes);
  return std::count_if(text.begin(), text.end(), [](unsigned char c) { return c >= 0x80; }) * 4 <= std::ssize(text);
}

std::string_view decode_text(std::string_view bytes, std::string& storage) {
  if (const encoding found = find_encoding(bytes); found != encoding::narrow) {
    if (bytes.size() % 2 != 0) refuse("truncated: UTF-16 text that ends inside a character");
    storage = from_utf16(bytes, found == encoding::utf16_big);
    bytes = storage;
  }
  constexpr std::string_view mark = "\xef\xbb\xbf";
  while (bytes.starts_with(mark)) bytes.remove_prefix(mark.size());
  if (bytes.ends_with(end_of_file)) bytes.remove_suffix(1);
  return bytes;
}

}  // namespace kernelscope::io
