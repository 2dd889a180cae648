#pragma once

#include <cstdint>
#include <type_traits>

#include "kernelscope/kernel/number_cast.hpp"

// One rule for every float type, on host and device: a NaN wins, and -0 is below +0. These are the minimum and maximum
// of IEEE 754-2019. `fminf` would hide the NaN.

namespace kernelscope {
namespace detail {

template <bool Greatest, class T>
KS_HOST_DEVICE T extreme(const T& a, const T& b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    float result;
    if constexpr (Greatest) {
      asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    } else {
      asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    }
    return result;
  } else
#endif
  {
    const widened<T> x = widen(a), y = widen(b);
    if constexpr (std::is_floating_point_v<widened<T>>) {
      using bits = std::conditional_t<sizeof(x) == 4, std::int32_t, std::int64_t>;
      if (y != y) return b;
      if (x == y) return (bit_cast<bits>(x) < 0) == Greatest ? b : a;
    }
    return (Greatest ? x < y : y < x) ? b : a;
  }
}

}  // namespace detail

template <class T>
KS_HOST_DEVICE T min(T a, T b) {
  return detail::extreme<false>(a, b);
}

template <class T>
KS_HOST_DEVICE T max(T a, T b) {
  return detail::extreme<true>(a, b);
}

}  // namespace kernelscope
