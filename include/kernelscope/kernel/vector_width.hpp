#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include "kernelscope/error.hpp"
#include "kernelscope/kernel/aligned_vector.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope {
namespace detail {

/// The alignment given to 0 and to a null pointer, which every power of two divides.
inline constexpr int greatest_alignment = 1 << 30;

template <class Integer, std::enable_if_t<is_integer<Integer>, int> = 0>
constexpr int element_alignment(Integer elements) {
  return static_cast<int>(lowest_set_bit(static_cast<std::size_t>(elements) | greatest_alignment));
}

template <class T>
int element_alignment(const T* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  if (address % alignof(T) != 0) {
    throw error("alignment_of", "a pointer is " + std::to_string(address % alignof(T)) + " bytes past a multiple of " +
                                    std::to_string(alignof(T)) + ", the alignment of its element type");
  }
  return element_alignment(address / lowest_set_bit(sizeof(T)) | (address % lowest_set_bit(sizeof(T)) != 0 ? 1 : 0));
}

template <int Width, class Function>
decltype(auto) dispatch_from(int alignment, Function& function) {
  if constexpr (Width > 1) {
    if (alignment % Width != 0) return dispatch_from<Width / 2>(alignment, function);
  }
  return function(std::integral_constant<int, Width>{});
}

}  // namespace detail

/// The greatest power of two, in elements, that divides all of these pointers, strides and counts. At most 2^30.
template <class First, class... Rest>
int alignment_of(First first, Rest... rest) {
  return detail::element_alignment((detail::element_alignment(first) | ... | detail::element_alignment(rest)));
}

/// Calls `function(std::integral_constant<int, N>{})` with the greatest power of two N that divides `alignment` and for
/// which N elements of T fit one 16-byte access. With several element types, give the widest.
template <class T, class Function>
decltype(auto) dispatch_vector_width(int alignment, Function&& function) {
  constexpr std::size_t fit = detail::widest_access_bytes / sizeof(T);
  constexpr int widest = fit >= 16 ? 16 : fit >= 8 ? 8 : fit >= 4 ? 4 : fit >= 2 ? 2 : 1;
  return detail::dispatch_from<widest>(alignment, function);
}

}  // namespace kernelscope
