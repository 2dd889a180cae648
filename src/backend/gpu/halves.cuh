#pragma once

#include <cstdint>

// Arithmetic on two f16 in a word, from sm_80 on. CUDA's own header would add seconds of compile time.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
namespace kernelscope::gpu::halves {

inline constexpr std::uint32_t signs = 0x80008000, exponents = 0x7C007C00;

__device__ __forceinline__ std::uint32_t toward_zero(float both) {
  std::uint32_t result = 0;
  asm("cvt.rz.f16x2.f32 %0, %1, %1;" : "=r"(result) : "f"(both));
  return result;
}

__device__ __forceinline__ std::uint32_t magnitude(std::uint32_t a) {
  asm("abs.f16x2 %0, %0;" : "+r"(a));
  return a;
}

__device__ __forceinline__ std::uint32_t negated(std::uint32_t a) {
  asm("neg.f16x2 %0, %0;" : "+r"(a));
  return a;
}

__device__ __forceinline__ std::uint32_t minus(std::uint32_t a, std::uint32_t b) {
  asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

__device__ __forceinline__ std::uint32_t larger(std::uint32_t a, std::uint32_t b) {
  asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// One instruction on sm_90, if the two stay together.
__device__ __forceinline__ std::uint32_t largest(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  asm("max.f16x2 %0, %0, %1; max.f16x2 %0, %0, %2;" : "+&r"(a) : "r"(b), "r"(c));
  return a;
}

/// `a * b + c`. Its sign is that of the exact result, and a NaN has none.
__device__ __forceinline__ std::uint32_t fused(std::uint32_t a, std::uint32_t b, std::uint32_t c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

}  // namespace kernelscope::gpu::halves
#endif
