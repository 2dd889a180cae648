#pragma once

#include <type_traits>

#include "kernelscope/kernel/value_text.hpp"

// Printing with no set-up, on host and device. Device code goes through printf, which is slow and drops lines without a
// word once its buffer is full: for more than a few thousand lines use KS_LOG.

namespace kernelscope {
namespace detail {

template <class T>
KS_HOST_DEVICE void put_argument(printf_sink& sink, const T& value, bool padded) {
  if constexpr (kind_of<T> == value_kind::string) {
    put(sink, static_cast<const char*>(value), std::is_array_v<T> ? sizeof(T) : SIZE_MAX);
  } else {
    constexpr value_layout layout = layout_of<T>();
    unsigned char bytes[stored_bytes(layout)];
    store_value(bytes, value);
    put_value(sink, layout, bytes, padded);
  }
}

template <class... Values>
KS_HOST_DEVICE void print_all(bool padded, const Values&... values) {
  printf_sink sink;
  (put_argument(sink, values, padded), ...);
  sink.flush();
}

template <class... Values>
using if_printable = std::enable_if_t<sizeof...(Values) != 0 && (is_printable<Values> && ...), int>;

}  // namespace detail

/// Prints numbers, vectors, pointers and C strings to standard output, with nothing between them and no newline.
template <class... Values, detail::if_printable<Values...> = 0>
KS_HOST_DEVICE void print(const Values&... values) {
  detail::print_all(false, values...);
}

/// As `print`, but each number stands at the right of a column that fits every value of its type.
template <class... Values, detail::if_printable<Values...> = 0>
KS_HOST_DEVICE void pretty_print(const Values&... values) {
  detail::print_all(true, values...);
}

}  // namespace kernelscope
