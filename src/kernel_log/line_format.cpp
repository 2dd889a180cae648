#include "kernel_log/line_format.hpp"

#include <charconv>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/text.hpp"
#include "kernelscope/kernel/value_text.hpp"

namespace kernelscope::logging {
namespace {

using detail::format_field;
using detail::value_kind;

void append_rounded(std::string& text, double value, const format_field& field) {
  // The largest double has 309 digits, and a precision has two.
  char digits[512];
  const auto style = field.type == 'f'   ? std::chars_format::fixed
                     : field.type == 'e' ? std::chars_format::scientific
                                         : std::chars_format::general;
  const int precision = field.precision < 0 ? 6 : field.precision;
  text.append(digits, std::to_chars(digits, std::end(digits), value, style, precision).ptr);
}

void append_number(std::string& text, scalar value, const format_field& field) {
  const std::size_t start = text.size();
  std::size_t digits_start = start;
  if (field.type == 'x' || field.type == 'b') {
    detail::put_bits(text, value.code, info(value.type).bits, field.type == 'x' ? 4 : 1);
    digits_start += 2;
  } else if (field.is_for_floats() && std::isfinite(value)) {
    append_rounded(text, value, field);
  } else {
    text += to_string(field.type == 'd' && value.type == dtype::boolean ? scalar{dtype::u8, value.code} : value);
  }
  const std::size_t size = text.size() - start, width = field.width;
  if (size >= width) return;
  if (text[start] == '-') ++digits_start;
  const bool zeros = field.zeros && text[digits_start] <= (digits_start == start + 2 ? 'f' : '9');
  text.insert(zeros ? digits_start : start, width - size, zeros ? '0' : ' ');
}

void append_value(std::string& text, detail::value_layout layout, const format_field& field,
                  const unsigned char* bytes) {
  if (layout.kind == value_kind::string) {
    const std::string value = stored_text(bytes);
    detail::put(text, ' ', field.width - static_cast<int>(value.size()));
    text += value;
  } else if (layout.kind == value_kind::pointer) {
    append_number(text, stored_element(layout, bytes, 0), {.width = field.width, .type = 'x'});
  } else {
    if (layout.kind == value_kind::vector) text += '[';
    for (int i = 0; i < layout.count; ++i) {
      if (i > 0) text += ", ";
      append_number(text, stored_element(layout, bytes, i), field);
    }
    if (layout.kind == value_kind::vector) text += ']';
  }
}

}  // namespace

std::string stored_text(const unsigned char* bytes) {
  const auto* text = reinterpret_cast<const char*>(bytes);
  return printable({text, strnlen(text, detail::stored_string_bytes)});
}

line_format::line_format(const detail::log_format& stored) {
  const std::string text(reinterpret_cast<const char*>(stored.text), detail::most_format_bytes);
  for (const char* at = text.c_str();;) {
    const detail::format_piece piece = detail::first_piece(at);
    at += piece.size;
    if (piece.kind == detail::piece_kind::character) {
      ending_ += at[-1];
    } else if (piece.kind == detail::piece_kind::field && parts_.size() < std::size(stored.arguments)) {
      parts_.push_back({std::exchange(ending_, {}), piece.field, stored.arguments[parts_.size()]});
      payload_bytes_ += stored_bytes(parts_.back().layout);
    } else {
      break;
    }
  }
  // Out of habit from printf, a format may end in the newline that it would get anyway.
  if (!ending_.ends_with('\n')) ending_ += '\n';
}

void line_format::append(std::string& text, const unsigned char* payload) const {
  for (const part& each : parts_) {
    text += each.before;
    append_value(text, each.layout, each.field, payload);
    payload += stored_bytes(each.layout);
  }
  text += ending_;
}

}  // namespace kernelscope::logging
