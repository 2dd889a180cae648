#pragma once

#include <cstdint>

#include "kernelscope/kernel/value_layout.hpp"

// The format strings of KS_LOG. One parser checks them at compile time and applies them on the host.

namespace kernelscope::detail {

inline constexpr int most_log_arguments = 30, most_format_bytes = 383;

/// `{:[0][width][.precision][type]}`
struct format_field {
  bool zeros = false;
  int width = 0;
  int precision = -1;
  char type = '\0';

  KS_HOST_DEVICE constexpr bool is_for_floats() const {
    return precision >= 0 || type == 'f' || type == 'e' || type == 'g';
  }
};

enum class piece_kind : std::uint8_t { end, character, field, malformed };

/// A character is the last byte of its piece, as in "{{".
struct format_piece {
  piece_kind kind;
  int size;
  format_field field = {};
};

KS_HOST_DEVICE constexpr format_piece first_piece(const char* format) {
  if (format[0] == '\0') return {piece_kind::end, 0};
  if (format[0] != '{' && format[0] != '}') return {piece_kind::character, 1};
  if (format[1] == format[0]) return {piece_kind::character, 2};
  format_field field;
  int at = 1;
  if (format[at] == ':') {
    field.zeros = format[++at] == '0';
    if (field.zeros) ++at;
    for (int* number = &field.width;; number = &field.precision) {
      const int first = at;
      for (*number = 0; at < first + 2 && format[at] >= '0' && format[at] <= '9'; ++at) {
        *number = 10 * *number + (format[at] - '0');
      }
      if (number == &field.precision && at == first) return {piece_kind::malformed, 0};
      if (number == &field.precision || format[at] != '.') break;
      ++at;
    }
    for (const char* type = "dxbfeg"; *type != '\0' && field.type == '\0'; ++type) {
      if (format[at] == *type) field.type = format[at++];
    }
  }
  return {format[0] == '{' && format[at] == '}' ? piece_kind::field : piece_kind::malformed, at + 1, field};
}

KS_HOST_DEVICE constexpr bool suits(const format_field& field, value_layout layout) {
  const bool is_plain = field.type == '\0' && field.precision < 0 && !field.zeros;
  if (layout.kind == value_kind::string || layout.kind == value_kind::pointer) return is_plain;
  if (field.type == 'x' || field.type == 'b') return field.precision < 0;
  if (field.type == 'd') return field.precision < 0 && layout.kind != value_kind::scalar && !is_floating(layout.type);
  return !field.is_for_floats() || layout.kind == value_kind::scalar || is_floating(layout.type);
}

enum class format_problem : std::uint8_t { none, malformed, argument_count, wrong_type, too_long };

template <class... Arguments>
struct argument_list {};

/// For decltype alone.
template <class... Arguments>
KS_HOST_DEVICE argument_list<Arguments...> list_arguments(const char* format, const Arguments&...);

template <class... Arguments>
KS_HOST_DEVICE constexpr format_problem check_format(const char* format, argument_list<Arguments...>) {
  const value_layout layouts[] = {layout_of<Arguments>()..., {}};
  constexpr int count = sizeof...(Arguments);
  int fields = 0, at = 0;
  for (format_piece piece = first_piece(format); piece.kind != piece_kind::end; piece = first_piece(format + at)) {
    if (piece.kind == piece_kind::malformed) return format_problem::malformed;
    if (piece.kind == piece_kind::field) {
      if (fields == count) return format_problem::argument_count;
      if (!suits(piece.field, layouts[fields++])) return format_problem::wrong_type;
    }
    at += piece.size;
  }
  if (fields != count) return format_problem::argument_count;
  return at > most_format_bytes || count > most_log_arguments ? format_problem::too_long : format_problem::none;
}

/// FNV-1a of the format and the layouts. It is never 0, which marks a free slot.
template <class... Arguments>
KS_HOST_DEVICE constexpr std::uint64_t format_hash(const char* format, argument_list<Arguments...>) {
  constexpr std::uint64_t prime = 0x100000001B3;
  const value_layout layouts[] = {{}, layout_of<Arguments>()...};
  std::uint64_t hash = 0xCBF29CE484222325;
  for (; *format != '\0'; ++format) hash = (hash ^ static_cast<unsigned char>(*format)) * prime;
  for (const value_layout& layout : layouts) {
    hash = (hash ^ static_cast<std::uint8_t>(layout.kind)) * prime;
    hash = (hash ^ static_cast<std::uint8_t>(layout.type)) * prime;
    hash = (hash ^ layout.count) * prime;
  }
  return hash == 0 ? 1 : hash;
}

}  // namespace kernelscope::detail
