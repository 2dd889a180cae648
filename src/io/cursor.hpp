#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

#include "io/refusal.hpp"

namespace kernelscope::io {

/// Reads little-endian fields in turn, and refuses to pass the end.
class cursor {
 public:
  /// `part` is for messages, as in "the zip directory".
  cursor(std::string_view bytes, const char* part, std::uint64_t start = 0) : bytes_(bytes), part_(part) {
    take(start);
  }

  std::uint64_t position() const { return position_; }
  std::uint64_t remaining() const { return bytes_.size() - position_; }

  std::string_view take(std::uint64_t count) {
    if (count > remaining()) refuse_short();
    position_ += count;
    return bytes_.substr(position_ - count, count);
  }

  std::string_view take(std::uint64_t count, std::uint64_t bytes_each) {
    if (count > remaining() / bytes_each) refuse_short();
    return take(count * bytes_each);
  }

  /// Takes the newline too, and leaves it out of the result.
  std::string_view take_line() {
    const std::string_view line = take(bytes_.find('\n', position_) - position_);
    take(1);
    return line;
  }

  template <class Number>
  Number read() {
    Number value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

 private:
  [[noreturn]] void refuse_short() const { refuse("truncated: {} goes on past the end", part_); }

  std::string_view bytes_;
  const char* part_;
  std::uint64_t position_ = 0;
};

}  // namespace kernelscope::io
