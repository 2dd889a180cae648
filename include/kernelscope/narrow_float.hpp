#pragma once

#include <cstdint>
#include <type_traits>

#include "kernelscope/codec.hpp"
#include "kernelscope/dtype_of.hpp"

namespace kernelscope {

/// Storage for one 8-bit or 16-bit float, for code that has no vendor header. Arithmetic goes through `float`.
/// Formats under a byte have no element type: view their packed bytes with an explicit dtype.
template <dtype Type>
struct narrow_float {
  static_assert(is_floating(Type) && (info(Type).bits == 8 || info(Type).bits == 16));
  using code_type = std::conditional_t<info(Type).bits == 8, std::uint8_t, std::uint16_t>;

  code_type code;

  narrow_float() = default;
  KS_HOST_DEVICE explicit narrow_float(double value, overflow rule = overflow::nonfinite)
      : code(static_cast<code_type>(encode(Type, value, rule))) {}

  KS_HOST_DEVICE static narrow_float from_code(code_type code) {
    narrow_float result;
    result.code = code;
    return result;
  }

  KS_HOST_DEVICE operator float() const { return static_cast<float>(decode(Type, code)); }
};

template <dtype Type>
struct dtype_of<narrow_float<Type>> : dtype_constant<Type> {};

using f16 = narrow_float<dtype::f16>;
using bf16 = narrow_float<dtype::bf16>;
using e4m3fn = narrow_float<dtype::e4m3fn>;
using e4m3fnuz = narrow_float<dtype::e4m3fnuz>;
using e5m2 = narrow_float<dtype::e5m2>;
using e5m2fnuz = narrow_float<dtype::e5m2fnuz>;
using e8m0 = narrow_float<dtype::e8m0>;

}  // namespace kernelscope
