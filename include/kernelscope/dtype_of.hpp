#pragma once

#include <type_traits>

#include "kernelscope/dtype.hpp"

// Declared, not included: the vendors' headers are slow and most programs need only one of them.
struct __half;
struct __nv_bfloat16;
struct __nv_fp8_e4m3;
struct __nv_fp8_e5m2;
struct __nv_fp8_e8m0;
struct hip_bfloat16;
struct __hip_bfloat16;
struct __hip_fp8_e4m3;
struct __hip_fp8_e5m2;
struct __hip_fp8_e4m3_fnuz;
struct __hip_fp8_e5m2_fnuz;

namespace kernelscope {

/// The dtype of a C++ element type, as `value`. Specialise it for a type of your own:
///
///     template <> struct kernelscope::dtype_of<my_half> : dtype_constant<dtype::f16> {};
template <class T, class = void>
struct dtype_of {};

template <class T>
inline constexpr dtype dtype_of_v = dtype_of<std::remove_cv_t<T>>::value;

namespace detail {

template <class T>
constexpr dtype integer_dtype() {
  constexpr bool is_signed = std::is_signed_v<T>;
  if (std::is_same_v<T, bool>) return dtype::boolean;
  if (sizeof(T) == 1) return is_signed ? dtype::i8 : dtype::u8;
  if (sizeof(T) == 2) return is_signed ? dtype::i16 : dtype::u16;
  if (sizeof(T) == 4) return is_signed ? dtype::i32 : dtype::u32;
  return is_signed ? dtype::i64 : dtype::u64;
}

template <class T, class = void>
inline constexpr bool has_dtype = false;
template <class T>
inline constexpr bool has_dtype<T, std::void_t<decltype(dtype_of<std::remove_cv_t<T>>::value)>> = true;

}  // namespace detail

template <class T>
struct dtype_of<T, std::enable_if_t<std::is_integral_v<T> && sizeof(T) <= 8>>
    : dtype_constant<detail::integer_dtype<T>()> {};

// clang-format off
template <> struct dtype_of<double> : dtype_constant<dtype::f64> {};
template <> struct dtype_of<float> : dtype_constant<dtype::f32> {};
template <> struct dtype_of<__half> : dtype_constant<dtype::f16> {};
template <> struct dtype_of<__nv_bfloat16> : dtype_constant<dtype::bf16> {};
template <> struct dtype_of<__nv_fp8_e4m3> : dtype_constant<dtype::e4m3fn> {};
template <> struct dtype_of<__nv_fp8_e5m2> : dtype_constant<dtype::e5m2> {};
template <> struct dtype_of<__nv_fp8_e8m0> : dtype_constant<dtype::e8m0> {};
template <> struct dtype_of<hip_bfloat16> : dtype_constant<dtype::bf16> {};
template <> struct dtype_of<__hip_bfloat16> : dtype_constant<dtype::bf16> {};
template <> struct dtype_of<__hip_fp8_e4m3> : dtype_constant<dtype::e4m3fn> {};
template <> struct dtype_of<__hip_fp8_e5m2> : dtype_constant<dtype::e5m2> {};
template <> struct dtype_of<__hip_fp8_e4m3_fnuz> : dtype_constant<dtype::e4m3fnuz> {};
template <> struct dtype_of<__hip_fp8_e5m2_fnuz> : dtype_constant<dtype::e5m2fnuz> {};
#if defined(__FLT16_MANT_DIG__) && !defined(__NVCC__)
template <> struct dtype_of<_Float16> : dtype_constant<dtype::f16> {};
#endif
// clang-format on

}  // namespace kernelscope
