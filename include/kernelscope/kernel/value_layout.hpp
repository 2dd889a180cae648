#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "kernelscope/dtype_of.hpp"
#include "kernelscope/kernel/aligned_vector.hpp"
#include "kernelscope/scalar.hpp"

// Which types can be printed, and how a value becomes bytes that can be read without its type.

struct __nv_fp4_e2m1;
struct __nv_fp6_e2m3;
struct __nv_fp6_e3m2;
struct __nv_fp8x2_e4m3;
struct __nv_fp8x2_e5m2;
struct __nv_fp8x4_e4m3;
struct __nv_fp8x4_e5m2;

namespace kernelscope::detail {

enum class value_kind : std::uint8_t { unprintable, number, vector, pointer, string, scalar };

struct value_layout {
  value_kind kind = value_kind::unprintable;
  dtype type = dtype::u64;
  std::uint16_t count = 1;
};

/// A stored string has this many bytes. A longer one is cut, and ends in "...".
inline constexpr int stored_string_bytes = 32;

/// An element narrower than a byte still takes one.
KS_HOST_DEVICE constexpr int element_bytes(dtype type) { return (info(type).bits + 7) / 8; }

KS_HOST_DEVICE constexpr int stored_bytes(value_layout layout) {
  if (layout.kind == value_kind::string) return stored_string_bytes;
  return layout.kind == value_kind::scalar ? 1 + 8 : layout.count * element_bytes(layout.type);
}

template <class T>
KS_HOST_DEVICE constexpr value_layout layout_of();

/// A vector of vectors is one longer vector.
template <class Element>
KS_HOST_DEVICE constexpr value_layout vector_layout(std::size_t count) {
  const value_layout element = layout_of<Element>();
  const bool of_numbers = element.kind == value_kind::number || element.kind == value_kind::vector;
  if (!of_numbers || stored_bytes(element) != sizeof(Element) || count * element.count > UINT16_MAX) return {};
  return {value_kind::vector, element.type, static_cast<std::uint16_t>(count * element.count)};
}

template <class T>
inline constexpr value_layout listed_layout = {};
template <class T, int N>
inline constexpr value_layout listed_layout<aligned_vector<T, N>> = vector_layout<T>(N);
// clang-format off
template <> inline constexpr value_layout listed_layout<scalar> = {value_kind::scalar};
template <> inline constexpr value_layout listed_layout<__nv_fp4_e2m1> = {value_kind::number, dtype::e2m1};
template <> inline constexpr value_layout listed_layout<__nv_fp6_e2m3> = {value_kind::number, dtype::e2m3};
template <> inline constexpr value_layout listed_layout<__nv_fp6_e3m2> = {value_kind::number, dtype::e3m2};
template <> inline constexpr value_layout listed_layout<__nv_fp8x2_e4m3> = {value_kind::vector, dtype::e4m3fn, 2};
template <> inline constexpr value_layout listed_layout<__nv_fp8x2_e5m2> = {value_kind::vector, dtype::e5m2, 2};
template <> inline constexpr value_layout listed_layout<__nv_fp8x4_e4m3> = {value_kind::vector, dtype::e4m3fn, 4};
template <> inline constexpr value_layout listed_layout<__nv_fp8x4_e5m2> = {value_kind::vector, dtype::e5m2, 4};
// clang-format on

/// Whether T has the member, with the same type as its `x`.
#define KS_DETAIL_HAS_AXIS(axis)            \
  template <class T, class = void>          \
  inline constexpr bool has_##axis = false; \
  template <class T>                        \
  inline constexpr bool has_##axis<T, std::enable_if_t<std::is_same_v<decltype(T::x), decltype(T::axis)>>> = true;
KS_DETAIL_HAS_AXIS(x)
KS_DETAIL_HAS_AXIS(y)
KS_DETAIL_HAS_AXIS(z)
KS_DETAIL_HAS_AXIS(w)
#undef KS_DETAIL_HAS_AXIS

template <class Qualified>
KS_HOST_DEVICE constexpr value_layout layout_of() {
  using T = std::remove_cv_t<Qualified>;
  if constexpr (std::is_same_v<std::decay_t<T>, char*> || std::is_same_v<T, const char*>) {
    return {value_kind::string};
  } else if constexpr (std::is_array_v<T>) {
    return vector_layout<std::remove_extent_t<T>>(std::extent_v<T>);
  } else if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return {value_kind::pointer};
  } else if constexpr (has_dtype<T>) {
    return {value_kind::number, dtype_of_v<T>};
  } else if constexpr (std::is_enum_v<T>) {
    return layout_of<std::underlying_type_t<T>>();
  } else if constexpr (has_x<T>) {
    // float4, half2, dim3 and their like. A struct with any other member would print only in part, and is refused.
    constexpr int count = !has_y<T> ? 1 : !has_z<T> ? 2 : !has_w<T> ? 3 : 4;
    return sizeof(T) == count * sizeof(T::x) ? vector_layout<decltype(T::x)>(count) : value_layout{};
  } else {
    constexpr value_layout listed = listed_layout<T>;
    return listed;
  }
}

template <class T>
inline constexpr value_kind kind_of = layout_of<T>().kind;
template <class T>
inline constexpr bool is_printable = kind_of<T> != value_kind::unprintable;

/// `size` bounds the read, as an array of characters need not end in a zero.
KS_HOST_DEVICE inline void store_string(unsigned char* bytes, const char* text, std::size_t size = SIZE_MAX) {
  if (text == nullptr) text = "(null)";
  std::size_t length = 0;
  for (; length < size && length < stored_string_bytes && text[length] != '\0'; ++length) bytes[length] = text[length];
  if (length == stored_string_bytes) {
    for (length -= 4; length < stored_string_bytes - 1; ++length) bytes[length] = '.';
  }
  for (; length < stored_string_bytes; ++length) bytes[length] = 0;
}

/// Returns the end of what it wrote.
template <class T>
KS_HOST_DEVICE unsigned char* store_value(unsigned char* bytes, const T& value) {
  constexpr int size = stored_bytes(layout_of<T>());
  if constexpr (kind_of<T> == value_kind::string) {
    store_string(bytes, value, std::is_array_v<T> ? sizeof(T) : SIZE_MAX);
  } else if constexpr (kind_of<T> == value_kind::scalar) {
    bytes[0] = static_cast<unsigned char>(value.type);
    __builtin_memcpy(bytes + 1, &value.code, sizeof value.code);
  } else if constexpr (kind_of<T> == value_kind::pointer) {
    const auto address = reinterpret_cast<std::uintptr_t>(value);
    __builtin_memcpy(bytes, &address, size);
  } else {
    __builtin_memcpy(bytes, const_cast<const void*>(static_cast<const volatile void*>(&value)), size);
  }
  return bytes + size;
}

/// Element `index` of a stored value that is not a string.
KS_HOST_DEVICE inline scalar stored_element(value_layout layout, const unsigned char* bytes, int index) {
  const bool typed = layout.kind == value_kind::scalar;
  const int size = element_bytes(layout.type);
  scalar result{typed ? static_cast<dtype>(bytes[0]) : layout.type, 0};
  for (int i = 0; i < size; ++i) result.code |= std::uint64_t{bytes[(typed ? 1 : index * size) + i]} << 8 * i;
  return result;
}

}  // namespace kernelscope::detail
