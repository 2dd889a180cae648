#pragma once

#include "backend/error_statistics.hpp"
#include "backend/gpu/tile_values.cuh"

// Measures one tile of a comparison in f32.

namespace kernelscope::gpu {

template <dtype Reference, dtype Run>
struct tile_pair {
  static constexpr int length = Reference == dtype::f32 || Run == dtype::f32 ? 16 : 32;
  static constexpr int group_length =
      vector_length<Reference> > vector_length<Run> ? vector_length<Reference> : vector_length<Run>;

  tile_values<Reference, length, group_length> x;
  tile_values<Run, length, group_length> y;
};

enum error_kind { absolute, relative, ulp, error_kinds };

struct tile_errors {
  float error_squares = 0, reference_squares = 0, run_squares = 0, products = 0;
  /// The most by which an error passes `rtol` times its reference.
  float excess = 0;
  /// These only rank tiles. The ULP error is given as twice the error over the reference's power of two.
  float largest[error_kinds] = {};
};

__device__ __forceinline__ float rough_inverse(float value) {
#if defined(KS_BACKEND_HIP)
  return __builtin_amdgcn_rcpf(value);
#else
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
#endif
}

/// Zeros on both sides, as in padding, change nothing: 0 / 0 is NaN, which no maximum picks up.
template <dtype Reference, dtype Run>
__device__ __forceinline__ tile_errors measure(const tile_pair<Reference, Run>& pair, float rtol,
                                               float twice_inverse_lowest_binade) {
  tile_errors t;
#pragma unroll
  for (int i = 0; i < pair.length; ++i) {
    const float x = pair.x[i], y = pair.y[i], error = fabsf(y - x);
    t.error_squares = fmaf(error, error, t.error_squares);
    t.reference_squares = fmaf(x, x, t.reference_squares);
    t.run_squares = fmaf(y, y, t.run_squares);
    t.products = fmaf(x, y, t.products);
    t.excess = fmaxf(t.excess, fmaf(-rtol, fabsf(x), error));
    // Inverting the exponent bits of 2^e gives 2 / 2^e. For a subnormal f32 it gives infinity, which `is_sound`
    // refuses.
    float inverse_binade = __uint_as_float(~__float_as_uint(x) & 0x7F800000);
    if constexpr (!has_wide_range<Reference> || !has_wide_range<Run>)
      inverse_binade = fminf(inverse_binade, twice_inverse_lowest_binade);
    t.largest[absolute] = fmaxf(t.largest[absolute], error);
    t.largest[relative] = fmaxf(t.largest[relative], error * rough_inverse(fabsf(x)));
    t.largest[ulp] = fmaxf(t.largest[ulp], error * inverse_binade);
  }
  return t;
}

/// Whether f32 did the tile justice: it holds no NaN or infinity, and nothing overflowed or vanished.
template <dtype Reference, dtype Run>
__device__ __forceinline__ bool is_sound(const tile_pair<Reference, Run>& pair, const tile_errors& t) {
  constexpr float smallest_safe_squares = 0x1p-80F, smallest_safe_error = 0x1p-50F;
  if (!(t.reference_squares + t.run_squares + t.error_squares < INFINITY)) return false;
  if constexpr (has_wide_range<Reference>) {
    // The rough inverse of a subnormal is infinite, like that of zero.
    if (t.largest[relative] + t.largest[ulp] == INFINITY) return false;
    if (t.reference_squares < smallest_safe_squares && !pair.x.is_zero()) return false;
  }
  if constexpr (has_wide_range<Run>) {
    if (t.run_squares < smallest_safe_squares && !pair.y.is_zero()) return false;
  }
  constexpr bool can_vanish = has_wide_range<Reference> || has_wide_range<Run>;
  return !(can_vanish && t.largest[absolute] < smallest_safe_error && t.largest[absolute] > 0);
}

}  // namespace kernelscope::gpu
