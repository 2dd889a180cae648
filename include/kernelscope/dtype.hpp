#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "kernelscope/detail/host_device.hpp"

// One row a format: enumerator, name, kind, bits, exponent bits, mantissa bits, bias, special values.
// The enumerators' values are part of the ABI, so a new row goes last.
// clang-format off
#define KS_DETAIL_DTYPES(ROW)                                                  \
  ROW(f64,      "f64",      floating,         64, 11, 52, 1023, ieee)          \
  ROW(f32,      "f32",      floating,         32,  8, 23,  127, ieee)          \
  ROW(f16,      "f16",      floating,         16,  5, 10,   15, ieee)          \
  ROW(bf16,     "bf16",     floating,         16,  8,  7,  127, ieee)          \
  ROW(e4m3fn,   "e4m3fn",   floating,          8,  4,  3,    7, nan_all_ones)  \
  ROW(e4m3fnuz, "e4m3fnuz", floating,          8,  4,  3,    8, nan_sign_only) \
  ROW(e5m2,     "e5m2",     floating,          8,  5,  2,   15, ieee)          \
  ROW(e5m2fnuz, "e5m2fnuz", floating,          8,  5,  2,   16, nan_sign_only) \
  ROW(e8m0,     "e8m0",     floating,          8,  8,  0,  127, nan_all_ones)  \
  ROW(e2m3,     "e2m3",     floating,          6,  2,  3,    1, none)          \
  ROW(e3m2,     "e3m2",     floating,          6,  3,  2,    3, none)          \
  ROW(e2m1,     "e2m1",     floating,          4,  2,  1,    1, none)          \
  ROW(i4,       "i4",       signed_integer,    4,  0,  0,    0, none)          \
  ROW(i8,       "i8",       signed_integer,    8,  0,  0,    0, none)          \
  ROW(i16,      "i16",      signed_integer,   16,  0,  0,    0, none)          \
  ROW(i32,      "i32",      signed_integer,   32,  0,  0,    0, none)          \
  ROW(i64,      "i64",      signed_integer,   64,  0,  0,    0, none)          \
  ROW(u4,       "u4",       unsigned_integer,  4,  0,  0,    0, none)          \
  ROW(u8,       "u8",       unsigned_integer,  8,  0,  0,    0, none)          \
  ROW(u16,      "u16",      unsigned_integer, 16,  0,  0,    0, none)          \
  ROW(u32,      "u32",      unsigned_integer, 32,  0,  0,    0, none)          \
  ROW(u64,      "u64",      unsigned_integer, 64,  0,  0,    0, none)          \
  ROW(boolean,  "bool",     boolean,           8,  0,  0,    0, none)
// clang-format on

namespace kernelscope {

enum class dtype : std::uint8_t {
#define KS_DETAIL_ROW(id, ...) id,
  KS_DETAIL_DTYPES(KS_DETAIL_ROW)
#undef KS_DETAIL_ROW
};

inline constexpr dtype all_dtypes[] = {
#define KS_DETAIL_ROW(id, ...) dtype::id,
    KS_DETAIL_DTYPES(KS_DETAIL_ROW)
#undef KS_DETAIL_ROW
};

enum class dtype_kind : std::uint8_t { floating, signed_integer, unsigned_integer, boolean };

/// How a float format spends codes on values that are not numbers.
enum class special_values : std::uint8_t {
  none,           ///< Every code is finite.
  ieee,           ///< The top exponent holds infinity and NaN.
  nan_all_ones,   ///< No infinity. NaN has every exponent and mantissa bit set.
  nan_sign_only,  ///< No infinity and no -0. NaN has the code that -0 would have.
};

struct dtype_info {
  const char* name;
  dtype_kind kind;
  int bits;
  int exponent_bits;
  int mantissa_bits;
  int bias;
  special_values specials;
};

KS_HOST_DEVICE constexpr dtype_info info(dtype type) {
  switch (type) {
#define KS_DETAIL_ROW(id, name, kind, bits, exponent, mantissa, bias, specials) \
  case dtype::id:                                                               \
    return {name, dtype_kind::kind, bits, exponent, mantissa, bias, special_values::specials};
    KS_DETAIL_DTYPES(KS_DETAIL_ROW)
#undef KS_DETAIL_ROW
  }
  return {"invalid", dtype_kind::unsigned_integer, 0, 0, 0, 0, special_values::none};
}

KS_HOST_DEVICE constexpr bool is_floating(dtype type) { return info(type).kind == dtype_kind::floating; }

/// The dtype with this name, or with a name that NumPy or PyTorch gives it, in any letter case.
/// An unknown name throws an error that lists the known ones.
dtype parse_dtype(std::string_view name);

template <dtype Type>
using dtype_constant = std::integral_constant<dtype, Type>;

/// Calls `function(dtype_constant<type>{})`, so that a generic lambda sees the dtype at compile time.
template <class Function>
constexpr decltype(auto) visit(dtype type, Function&& function) {
  switch (type) {
#define KS_DETAIL_ROW(id, ...) \
  case dtype::id:              \
    return function(dtype_constant<dtype::id>{});
    KS_DETAIL_DTYPES(KS_DETAIL_ROW)
#undef KS_DETAIL_ROW
  }
  __builtin_unreachable();
}

}  // namespace kernelscope
