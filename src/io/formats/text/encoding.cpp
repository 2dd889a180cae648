#include "io/formats/text/encoding.hpp"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t start_bytes = 4096;
constexpr std::string_view utf8_mark = "\xef\xbb\xbf";
/// Ctrl-Z, with which some Windows programs end a file.
constexpr char end_of_file = '\x1a';

constexpr std::pair<std::string_view, const char*> byte_order_marks[] = {
    {"\xff\xfe\0\0"sv, "UTF-32LE"}, {"\0\0\xfe\xff"sv, "UTF-32BE"}, {"\xff\xfe", "UTF-16LE"}, {"\xfe\xff", "UTF-16BE"}};

/// Null for an encoding that extends ASCII.
const char* wide_encoding(std::string_view bytes) {
  for (const auto& [mark, encoding] : byte_order_marks) {
    if (bytes.starts_with(mark)) return encoding;
  }
  // Released versions read UTF-16 without a mark too. Half of its first character is zero.
  if (bytes.size() < 2 || (bytes[0] == 0) == (bytes[1] == 0)) return nullptr;
  return bytes[1] == 0 ? "UTF-16LE" : "UTF-16BE";
}

struct decoded_text {
  std::string text;
  /// EINVAL if the bytes end inside a character, EILSEQ at one that is not valid, ENOSYS if iconv lacks the encoding.
  int problem = 0;
};

decoded_text to_utf8(std::string_view bytes, const char* encoding) {
  iconv_t converter = ::iconv_open("UTF-8", encoding);
  if (reinterpret_cast<std::intptr_t>(converter) == -1) return {.problem = ENOSYS};
  // Two bytes become at most three.
  decoded_text result{std::string(bytes.size() / 2 * 3, '\0')};
  char *from = const_cast<char*>(bytes.data()), *to = result.text.data();
  std::size_t unread = bytes.size(), room = result.text.size();
  if (::iconv(converter, &from, &unread, &to, &room) == static_cast<std::size_t>(-1)) result.problem = errno;
  ::iconv_close(converter);
  result.text.resize(result.text.size() - room);
  return result;
}

std::string without_marks(std::string_view text) {
  while (text.starts_with(utf8_mark)) text.remove_prefix(utf8_mark.size());
  if (text.ends_with(end_of_file)) text.remove_suffix(1);
  return std::string(text);
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  const char* const encoding = wide_encoding(bytes);
  if (encoding == nullptr) return without_marks(bytes);
  const auto [text, problem] = to_utf8(bytes, encoding);
  if (problem == ENOSYS) refuse("it is {} text, which this system's iconv lacks; save it as UTF-8", encoding);
  if (problem == EINVAL) refuse("truncated: {} text that ends inside a character", encoding);
  if (problem != 0) refuse("it begins as {} text, and has a character that is not valid; save it as UTF-8", encoding);
  return without_marks(text);
}

std::string decode_start(std::string_view bytes) {
  bytes = bytes.substr(0, start_bytes);
  const char* const encoding = wide_encoding(bytes);
  if (encoding == nullptr) return without_marks(bytes);
  const auto [text, problem] = to_utf8(bytes, encoding);
  return problem == EILSEQ ? "" : without_marks(text);
}

std::string_view take_line(std::string_view& text) {
  const auto end = std::ranges::find_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
  const std::string_view line(text.begin(), end);
  text.remove_prefix(line.size());
  if (text.starts_with('\r')) text.remove_prefix(1);
  if (text.starts_with('\n')) text.remove_prefix(1);
  return line;
}

}  // namespace kernelscope::io
