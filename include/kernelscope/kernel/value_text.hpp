#pragma once

#include <cstdint>
#include <cstdio>

#include "kernelscope/kernel/number_text.hpp"
#include "kernelscope/kernel/value_layout.hpp"

// Stored values as text. A sink is anything with `push_back(char)`, so a std::string is one.

namespace kernelscope::detail {

/// Gathers text, so that up to 255 characters go out in one printf and no other thread's text comes between them.
class printf_sink {
 public:
  KS_HOST_DEVICE void push_back(char character) {
    if (size_ == static_cast<int>(sizeof characters_) - 1) flush();
    characters_[size_++] = character;
  }

  KS_HOST_DEVICE __attribute__((noinline)) void flush() {
    characters_[size_] = '\0';
    if (size_ > 0) printf("%s", characters_);
    size_ = 0;
  }

 private:
  char characters_[256];
  int size_ = 0;
};

struct counting_sink {
  int size = 0;
  KS_HOST_DEVICE void push_back(char) { ++size; }
};

// A sink for the host alone is never used on the device, but nvcc cannot know that.
#if defined(__NVCC__)
#define KS_DETAIL_ANY_SINK _Pragma("nv_exec_check_disable")
#else
#define KS_DETAIL_ANY_SINK
#endif

KS_DETAIL_ANY_SINK
template <class Sink>
KS_HOST_DEVICE void put(Sink& sink, char character, int count = 1) {
  for (; count > 0; --count) sink.push_back(character);
}

template <class Sink>
KS_HOST_DEVICE void put(Sink& sink, const char* text, std::size_t most = SIZE_MAX) {
  if (text == nullptr) text = "(null)";
  for (std::size_t i = 0; i < most && text[i] != '\0'; ++i) put(sink, text[i]);
}

/// Aligned right in `width`.
template <class Sink>
KS_HOST_DEVICE void put_number(Sink& sink, scalar value, int width = 0) {
  const number_text text = text_of(value.type, value.code);
  put(sink, ' ', width - text.size);
  put(sink, text.characters, text.size);
}

template <class Sink>
KS_HOST_DEVICE void put_count(Sink& sink, std::uint64_t value, int width = 0) {
  put_number(sink, {dtype::u64, value}, width);
}

/// The low `bits` of a code, with 4 bits a digit or 1.
template <class Sink>
KS_HOST_DEVICE void put_bits(Sink& sink, std::uint64_t code, int bits, int digit_bits) {
  put(sink, digit_bits == 4 ? "0x" : "0b");
  for (int shift = (bits - 1) / digit_bits * digit_bits; shift >= 0; shift -= digit_bits) {
    put(sink, "0123456789abcdef"[(code & low_bits(bits)) >> shift & low_bits(digit_bits)]);
  }
}

/// Any value but a string. `padded` gives every number a column that fits all values of its type.
template <class Sink>
KS_HOST_DEVICE __attribute__((noinline)) void put_value(Sink& sink, value_layout layout, const unsigned char* bytes,
                                                        bool padded = false) {
  if (layout.kind == value_kind::pointer) {
    if (padded) put(sink, ' ');
    return put_bits(sink, stored_element(layout, bytes, 0).code, 64, 4);
  }
  const bool bracketed = layout.kind == value_kind::vector && !padded;
  if (bracketed) put(sink, '[');
  for (int i = 0; i < layout.count; ++i) {
    const scalar element = stored_element(layout, bytes, i);
    if (bracketed && i > 0) put(sink, ", ");
    put_number(sink, element, padded ? 1 + longest_text(element.type) : 0);
  }
  if (bracketed) put(sink, ']');
}

}  // namespace kernelscope::detail
