#pragma once

#include "backend/gpu/compare_tile.cuh"

// From sm_90 on, a card reads pairs of bytes faster than it can measure them in f32. So a tile of e4m3fn is first
// measured two elements an instruction, in f16, which is exact unless the two sides are far apart.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ >= 12
namespace kernelscope::gpu {

using e4m3_pair = tile_pair<dtype::e4m3fn, dtype::e4m3fn>;

__device__ __forceinline__ std::uint32_t both_halves(float value) {
  std::uint32_t pair = 0;
  asm("cvt.rn.f16x2.f32 %0, %1, %1;" : "=r"(pair) : "f"(value));
  return pair;
}

__device__ __forceinline__ float larger_half(std::uint32_t pair) {
  return fmaxf(unpack_halves(pair).x, unpack_halves(pair).y);
}

/// Inlined, it would share conversions with the caller, which would then spill them from its registers.
inline __device__ __noinline__ tile_errors measure_in_f32(e4m3_pair pair, float rtol,
                                                          float twice_inverse_lowest_binade) {
  return measure<dtype::e4m3fn, dtype::e4m3fn>(pair, rtol, twice_inverse_lowest_binade);
}

/// Gives what the template gives, except that `excess` may be higher. Maxima are taken of the bits, as integers, where
/// one instruction takes three.
__device__ __forceinline__ tile_errors measure(const e4m3_pair& pair, float rtol, float twice_inverse_lowest_binade) {
  // With ten bits of rtol, no excess is too small for f16.
  const std::uint32_t minus_rtol = both_halves(-floorf(fminf(rtol, 0.5F) * 1024) / 1024);
  const std::uint32_t binade_limit = both_halves(twice_inverse_lowest_binade);
  // Relative errors are negated, which as unsigned bits puts them above the NaN of 0 / 0.
  std::uint32_t largest_absolute = 0, largest_ulp = 0, largest_excess = 0, largest_relative = __float_as_uint(-0.0F);
  float reference_errors = 0;
  tile_errors t;
  const auto add = [&](float reference, float error) {
    t.error_squares = fmaf(error, error, t.error_squares);
    t.reference_squares = fmaf(reference, reference, t.reference_squares);
    reference_errors = fmaf(reference, error, reference_errors);
    // In assembly, so that the negation stays before the product, whose NaN has no sign.
    std::uint32_t relative_bits = 0;
    asm("mul.f32 %0, %1, %2;" : "=r"(relative_bits) : "f"(-fabsf(error)), "f"(rough_inverse(fabsf(reference))));
    return relative_bits;
  };
#pragma unroll
  for (int first = 0; first < e4m3_pair::length; first += 4) {
    std::uint32_t excess[2], ulps[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const std::uint32_t x = pair.x.halves(first + 2 * i);
      std::uint32_t error = 0;
      asm("{.reg .b32 size, magnitude, inverse_binade;"
          " sub.f16x2 %0, %5, %4; abs.f16x2 size, %0; max.f16x2 %1, %1, size;"
          " abs.f16x2 magnitude, %4; fma.rn.f16x2 %2, %6, magnitude, size;"
          " min.f16x2 inverse_binade, %7, %8; mul.f16x2 %3, inverse_binade, size;}"
          : "=&r"(error), "+r"(largest_absolute), "=&r"(excess[i]), "=&r"(ulps[i])
          : "r"(x), "r"(pair.y.halves(first + 2 * i)), "r"(minus_rtol), "r"(~x & 0x7C007C00), "r"(binade_limit));
      const float2 references = unpack_halves(x), errors = unpack_halves(error);
      const std::uint32_t low = add(references.x, errors.x), high = add(references.y, errors.y);
      largest_relative = __vimax3_u32(largest_relative, low, high);
    }
    largest_excess = __vimax3_s16x2(largest_excess, excess[0], excess[1]);
    largest_ulp = __vimax3_s16x2(largest_ulp, ulps[0], ulps[1]);
  }
  t.products = t.reference_squares + reference_errors;
  t.run_squares = t.products + (reference_errors + t.error_squares);
  t.excess = larger_half(largest_excess) * (1 + 0x1p-10F);
  t.largest[absolute] = larger_half(largest_absolute);
  t.largest[relative] = -__uint_as_float(largest_relative);
  t.largest[ulp] = larger_half(largest_ulp);

  // A difference needs more than f16's bits only if it is over 4 and one side is under 1/64 of the other. It then
  // passes half the reference by more than this.
  constexpr float most_exact_excess = 1.9F;
  const bool run_squares_cancel = 2 * t.run_squares < t.reference_squares;
  return t.excess > most_exact_excess || run_squares_cancel ? measure_in_f32(pair, rtol, twice_inverse_lowest_binade)
                                                            : t;
}

}  // namespace kernelscope::gpu
#endif
