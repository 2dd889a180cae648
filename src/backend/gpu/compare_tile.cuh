#pragma once

#include "backend/error_statistics.hpp"
#include "backend/gpu/tile_values.cuh"

// Measures one tile of a comparison, in registers.

namespace kernelscope::gpu {

/// The reference `x` and the run `y`: both floats, or both integers.
template <dtype Reference, dtype Run>
struct tile_pair {
  static constexpr dtype reference_type = Reference, run_type = Run;
  static constexpr bool holds_floats = is_floating(Reference);
  static constexpr int widest = info(Reference).bits > info(Run).bits ? info(Reference).bits : info(Run).bits;
  /// 64 bytes of the wider side.
  static constexpr int length = 512 / widest;
  static constexpr int group_length =
      vector_length<Reference> > vector_length<Run> ? vector_length<Reference> : vector_length<Run>;
  /// One such block on a multiprocessor leaves each thread the 80 or 96 registers that it needs.
  static constexpr int threads = holds_floats || widest <= 16 ? 768 : 640;
  static constexpr auto poison = poison_code(Run);

  template <dtype Type>
  using side = std::conditional_t<holds_floats, tile_values<Type, length, group_length>,
                                  tile_integers<Type, length, group_length>>;
  using mask = typename side<Run>::mask;
  /// What it is measured in. That holds the difference of two integers of up to 32 bits.
  using real = std::conditional_t<holds_floats || widest <= 16, float, double>;

  struct element {
    real x, y, error;
  };

  side<Reference> x;
  side<Run> y;

  /// Positions outside the tensors hold zeros.
  __device__ __forceinline__ void load(const layout_pair& tensors, const tiling& plan, std::uint32_t number) {
    if (number < plan.plain_tiles) {
      x.load_plain(tensors.first, number);
      y.load_plain(tensors.second, number);
    } else {
      const tile_place at = plan.locate(number);
      const auto inside = static_cast<mask>(number < plan.tiles ? at.inside : 0);
      x.load(tensors.first, at.start.first, plan.element_step.first, plan.group_step.first, inside);
      y.load_either_way(tensors.second, at.start.second, plan.element_step.second, plan.group_step.second, inside);
    }
    if constexpr (!holds_floats) {
      x.interpret_as(tensors.first.type);
      y.interpret_as(tensors.second.type);
    }
  }

  __device__ __forceinline__ element operator[](int i) const {
    if constexpr (widest == 64) {
      const exact_value reference{x[i]}, run{y[i]};
      return {reference.rounded(), run.rounded(), fabs(run.minus(reference))};
    } else {
      return {x[i], y[i], fabs(y[i] - x[i])};
    }
  }

  __device__ __forceinline__ void decode_afresh() {
    x.decode_afresh();
    y.decode_afresh();
  }
};

enum error_kind { absolute, relative, ulp, error_kinds };

template <class Real>
struct tile_sums {
  Real error_squares = 0, reference_squares = 0, run_squares = 0, products = 0;

  __device__ bool are_finite() const { return reference_squares + run_squares + error_squares < INFINITY; }
};

template <class Real>
struct tile_errors {
  tile_sums<Real> sums;
  /// These only rank tiles. The ULP error is given as twice the error over the reference's power of two.
  Real largest_absolute = 0;
  float largest_relative = 0, largest_ulp = 0;
  /// The largest error where the reference is zero, if those were left out of the two above.
  float largest_at_zero = 0;
};

__device__ __forceinline__ float rough_inverse(float value) {
#if defined(KS_BACKEND_HIP)
  return __builtin_amdgcn_rcpf(value);
#else
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
#endif
}

__device__ __forceinline__ void raise_if(bool condition, float& largest, float value) {
  if (condition) largest = fmaxf(largest, value);
}

/// Inverting the exponent bits of 2^e gives 2 / 2^e. For zero or a subnormal it gives infinity.
__device__ __forceinline__ float twice_inverse_binade(float value) {
  return __uint_as_float(~__float_as_uint(value) & 0x7F800000);
}

__device__ __forceinline__ float twice_inverse_lowest_binade(const match_rule& rule) {
  return twice_inverse_binade(static_cast<float>(rule.ulps.lowest_binade));
}

/// Calls `test(i, magnitude of the reference, error)` for each element too. Zeros on both sides, as in padding, change
/// nothing: 0 / 0 is NaN, which no maximum picks up. `binade_limit` is `twice_inverse_lowest_binade`.
template <bool ZerosApart, class Pair, class Test>
__device__ __forceinline__ auto measure(const Pair& pair, float binade_limit, const Test& test) {
  tile_errors<typename Pair::real> t;
#pragma unroll
  for (int i = 0; i < Pair::length; ++i) {
    const auto [x, y, error] = pair[i];
    t.sums.error_squares = fma(error, error, t.sums.error_squares);
    t.sums.reference_squares = fma(x, x, t.sums.reference_squares);
    t.sums.run_squares = fma(y, y, t.sums.run_squares);
    t.sums.products = fma(x, y, t.sums.products);
    test(i, fabs(x), error);
    t.largest_absolute = fmax(t.largest_absolute, error);

    const auto ranked = static_cast<float>(error);
    const float ratio = ranked * rough_inverse(fabsf(static_cast<float>(x)));
    float inverse_binade = twice_inverse_binade(static_cast<float>(x));
    if constexpr (!has_wide_range<Pair::reference_type> || !has_wide_range<Pair::run_type>) {
      inverse_binade = fminf(inverse_binade, binade_limit);
    }
    const bool is_apart = ZerosApart && x == 0;
    raise_if(is_apart, t.largest_at_zero, ranked);
    raise_if(!is_apart, t.largest_relative, ratio);
    if constexpr (Pair::holds_floats) raise_if(!is_apart, t.largest_ulp, ranked * inverse_binade);
  }
  return t;
}

/// Whether f32 did the tile justice: it holds no NaN or infinity, and nothing overflowed or vanished.
template <class Pair, class Real>
__device__ __forceinline__ bool is_sound(const Pair& pair, const tile_errors<Real>& t) {
  constexpr float smallest_safe_squares = 0x1p-80F, smallest_safe_error = 0x1p-50F;
  if (Pair::holds_floats && !t.sums.are_finite()) return false;
  if constexpr (has_wide_range<Pair::reference_type>) {
    // The rough inverse of a subnormal is infinite, like that of zero.
    if (t.largest_relative + t.largest_ulp == INFINITY) return false;
    if (t.sums.reference_squares < smallest_safe_squares && !pair.x.is_zero()) return false;
  }
  if constexpr (has_wide_range<Pair::run_type>) {
    if (t.sums.run_squares < smallest_safe_squares && !pair.y.is_zero()) return false;
  }
  constexpr bool can_vanish = has_wide_range<Pair::reference_type> || has_wide_range<Pair::run_type>;
  return !(can_vanish && t.largest_absolute < smallest_safe_error && t.largest_absolute > 0);
}

template <class Real>
struct error_limit {
  Real rtol, atol;

  /// Has its sign bit set if the error is beyond the limit, even by less than the smallest subnormal.
  __device__ __forceinline__ Real room(Real magnitude, Real error) const { return fma(rtol, magnitude, atol - error); }
};

/// Gathers the sign bits of a tile's numbers, which must come in rising order, at one instruction each.
template <int Length>
class sign_bits {
 public:
  __device__ __forceinline__ void add(int i, float number) { shift_in(i, __float_as_uint(number)); }
  __device__ __forceinline__ void add(int i, double number) {
    shift_in(i, static_cast<std::uint32_t>(detail::bit_cast<std::uint64_t>(number) >> 32));
  }

  /// Bit `i` is that of number `i`.
  __device__ __forceinline__ auto mask() const {
    if constexpr (Length > 32) {
      return std::uint64_t{__brev(reversed_[1])} << 32 | __brev(reversed_[0]);
    } else {
      return __brev(reversed_[0]) >> (32 - Length);
    }
  }

 private:
  __device__ __forceinline__ void shift_in(int i, std::uint32_t word) {
    reversed_[i / 32] = __funnelshift_l(word, reversed_[i / 32], 1);
  }

  std::uint32_t reversed_[2] = {};
};

template <class Mask>
struct nonfinite_pairs {
  Mask all, mismatches;
};

/// The positions that have a NaN or an infinity on either side.
template <class Pair, class Mask = typename Pair::mask>
__device__ __forceinline__ nonfinite_pairs<Mask> find_nonfinite(const Pair& pair, bool equal_nan) {
  mask_builder<Pair::length> all, unequal;
#pragma unroll
  for (int i = 0; i < Pair::length; ++i) {
    const float x = pair.x[i], y = pair.y[i], nan_unless_finite = fmaf(x, 0, y * 0);
    all.mark(i, nan_unless_finite != 0);
    // A minimum is NaN only if both operands are. These take no branch, as && and || would.
    unequal.mark(i, (x != y) & (!equal_nan | !isnan(fminf(x, y))));
  }
  return {all.mask(), all.mask() & unequal.mask()};
}

}  // namespace kernelscope::gpu
