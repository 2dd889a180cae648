#pragma once

#include <cstdint>

#include "kernelscope/codec.hpp"

namespace kernelscope {

/// The code that a poisoned buffer holds in every element. Floats of 16 bits or more get a NaN with a payload that no
/// hardware produces. Narrower floats have no payload to spare, so they get a large value, and NaN keeps meaning NaN.
KS_HOST_DEVICE constexpr std::uint64_t poison_code(dtype type) {
  constexpr std::uint64_t pattern = 0xA5A5A5A5A5A5A5A5;
  constexpr std::uint64_t large_narrow_float = 0xF5;
  const dtype_info format = info(type);
  if (format.kind != dtype_kind::floating) return pattern & detail::low_bits(format.bits);
  if (format.bits < 16) return large_narrow_float & detail::low_bits(format.bits);
  return detail::nan_code(format) | (pattern & detail::low_bits(format.mantissa_bits));
}

}  // namespace kernelscope
