#pragma once

#include <cstdint>
#include <string_view>

#include "io/cursor.hpp"

// The wire format of Protocol Buffers, with no schema and no tree in memory.

namespace kernelscope::io {

enum class wire_type : std::uint8_t { varint = 0, fixed64 = 1, counted = 2, fixed32 = 5 };

struct proto_field {
  std::uint64_t number = 0;
  wire_type type = wire_type::varint;
  /// The value as it is encoded, without a length. So a repeated number reads alike whether it is packed or not.
  std::string_view bytes;
  /// Of a varint.
  std::uint64_t integer = 0;

  /// Refuses a field that is no string or message.
  std::string_view content() const {
    if (type != wire_type::counted) refuse("damaged: field {} is a number; expected a string or a message", number);
    return bytes;
  }
};

/// Seven bits a byte, lowest first. The top bit says that more follow.
inline std::uint64_t read_varint(cursor& in) {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const std::uint64_t byte = in.read<std::uint8_t>();
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  refuse("damaged: a number is longer than 64 bits");
}

template <class Visit>
void for_each_field(std::string_view message, Visit&& visit) {
  for (cursor in(message, "a field"); in.remaining() > 0;) {
    const std::uint64_t tag = read_varint(in), start = in.position();
    proto_field field{tag >> 3, static_cast<wire_type>(tag & 7)};
    if (field.number == 0) refuse("damaged: a field has the number 0");
    switch (field.type) {
      case wire_type::varint:
        field.integer = read_varint(in);
        field.bytes = message.substr(start, in.position() - start);
        break;
      case wire_type::fixed64:
        field.bytes = in.take(8);
        break;
      case wire_type::fixed32:
        field.bytes = in.take(4);
        break;
      case wire_type::counted:
        field.bytes = in.take(read_varint(in));
        break;
      default:
        refuse("damaged: field {} has the unknown wire type {}", field.number, tag & 7);
    }
    visit(field);
  }
}

/// The last string or message with this number, as the format asks. Empty if there is none.
inline std::string_view find_field(std::string_view message, std::uint64_t number) {
  std::string_view found;
  for_each_field(message, [&](const proto_field& field) {
    if (field.number == number) found = field.content();
  });
  return found;
}

}  // namespace kernelscope::io
