#pragma once

#include "backend/gpu/compare_tally.cuh"
#include "backend/gpu/halves.cuh"

// A card reads pairs of 8 or 16 bits faster than it can count their mismatches. So a screen first tries to show, in
// fewer instructions, that a tile has none.
//
// Each has `try_add`, which adds the tiles of the whole warp to the tallies or none of them, and `learn`, for after
// the tiles that it did not add. The whole warp must call both.

namespace kernelscope::gpu {

template <class Pair, class = void>
class screen {
 public:
  static constexpr bool exists = false;

  __device__ screen(const error_limit<typename Pair::real>& /*sure*/, const match_rule& /*rule*/) {}
};

#if defined(__CUDA_ARCH__)

inline constexpr unsigned whole_warp = ~0U;

/// For f16 and bf16: `measure` with one test for the whole tile.
template <class Pair>
class screen<Pair, std::enable_if_t<Pair::holds_floats && Pair::widest == 16>> {
 public:
  static constexpr bool exists = true;

  __device__ screen(const error_limit<float>& sure, const match_rule& rule)
      : sure_(sure), binade_limit_(twice_inverse_lowest_binade(rule)) {}

  __device__ __forceinline__ bool try_add(running_tally<Pair>& seen, const Pair& pair, std::uint32_t number) const {
    float excess = 0;
    const auto t = measure<false>(pair, binade_limit_, [&](int, float magnitude, float error) {
      excess = fmaxf(excess, fmaf(-sure_.rtol, magnitude, error));
    });
    if (!__all_sync(whole_warp, excess <= sure_.atol && is_sound(pair, t))) return false;
    seen.add(t, number);
    return true;
  }

  __device__ void learn(const running_tally<Pair>& /*seen*/) { __syncwarp(); }

 private:
  error_limit<float> sure_;
  float binade_limit_;
};

#if __CUDA_ARCH__ >= 800

/// For fp8, 8-bit integers and bool: two elements an instruction, in f16. It finds no largest errors, but shows that
/// the tile has none above the warp's records, which after its first few tiles is nearly always so.
template <class Pair>
class screen<Pair, std::enable_if_t<Pair::widest == 8 && (Pair::run_type != dtype::e4m3fn || converts_e4m3)>> {
 public:
  static constexpr bool exists = true;

  __device__ screen(const error_limit<float>& sure, const match_rule& /*rule*/) {
    error_limit<float> limit = sure;
    if constexpr (Pair::holds_floats) {
      // A difference needs more than f16's bits only if it is over 2^11 of the format's smallest steps, and one side
      // is under 1/64 of the other. It is then beyond these limits.
      constexpr float most_exact_rtol = 0.5F;
      constexpr float most_exact_atol = 0.95F * 1024 * lowest_binade / (1 << format.mantissa_bits);
      // With eight bits of rtol, no excess over it is too small for f16, though it may be rounded down by a step.
      limit = {floorf(fminf(sure.rtol, most_exact_rtol) * 256) / 256,
               fminf(sure.atol * (1 - step_of_f16), most_exact_atol)};
    }
    rtol_ = halves::toward_zero(limit.rtol);
    atol_ = halves::toward_zero(limit.atol * unit);
  }

  __device__ __forceinline__ bool try_add(running_tally<Pair>& seen, const Pair& pair, std::uint32_t /*number*/) const {
    findings found;
    if constexpr (Pair::holds_floats) {
      found = scan_floats(pair);
    } else {
      found = scan_integers(pair);
    }
    const std::uint32_t overruns = found.overruns | halves::minus(records_[absolute], found.largest_error);
    if (!__all_sync(whole_warp, (overruns & halves::signs) == 0)) return false;
    seen.add(found.sums);
    return true;
  }

  __device__ __forceinline__ void learn(const running_tally<Pair>& seen) {
    const auto of_warp = [&](int kind) {
      return __uint_as_float(__reduce_max_sync(whole_warp, __float_as_uint(seen.shared.scores[kind])));
    };
    // An equal relative error should pass, though f16 may not hold it. Up to here, two that differ between fp8 values
    // do so by more than a step of f16, so the record can be rounded up.
    constexpr float end_of_sparse_ratios = 0.75F, error_of_rough_inverse = 0x1p-21F;
    const float ratio = of_warp(relative);
    const float slack = Pair::holds_floats && ratio < end_of_sparse_ratios ? step_of_f16 : error_of_rough_inverse;
    records_[relative] = halves::toward_zero(ratio * (1 + slack));
    records_[absolute] = halves::toward_zero(of_warp(absolute) * unit);
    if constexpr (Pair::holds_floats) records_[ulp] = halves::toward_zero(of_warp(ulp) / 2);
  }

 private:
  static constexpr dtype_info format = info(Pair::run_type);
  static constexpr float step_of_f16 = 0x1p-10F;
  /// A byte, read as an f16, is that many times the smallest subnormal.
  static constexpr float unit = Pair::holds_floats ? 1 : 0x1p-24F;
  static constexpr float lowest_binade = 2.0F / (1 << format.bias);
  static constexpr std::uint32_t lowest_binades = (info(dtype::f16).bias + 1 - format.bias) * 0x04000400U;

  struct findings {
    tile_sums<float> sums;
    std::uint32_t largest_error = 0;
    /// Has a sign bit set if the tile cannot pass.
    std::uint32_t overruns = 0;
  };

  /// Negative where an error is more than `ratios` times a size.
  __device__ __forceinline__ static std::uint32_t room(std::uint32_t ratios, std::uint32_t sizes,
                                                       std::uint32_t errors) {
    return halves::fused(ratios, sizes, halves::negated(errors));
  }

  /// The sums are in f32. On a tensor core they took fewer instructions, and as long.
  __device__ __forceinline__ findings scan_floats(const Pair& pair) const {
    findings found;
    std::uint32_t largest_excess = 0;
    float2 references{}, differences{}, mixed{};
    const auto add_products = [](float2& sums, std::uint32_t a, std::uint32_t b) {
      const float2 left = unpack_halves(a), right = unpack_halves(b);
      sums = {fmaf(left.x, right.x, sums.x), fmaf(left.y, right.y, sums.y)};
    };
#pragma unroll
    for (int first = 0; first < Pair::length; first += 4) {
      std::uint32_t errors[2], excesses[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const std::uint32_t x = pair.x.halves(first + 2 * i);
        const std::uint32_t difference = halves::minus(pair.y.halves(first + 2 * i), x);
        const std::uint32_t magnitudes = halves::magnitude(x);
        const std::uint32_t binades = halves::larger(x & halves::exponents, lowest_binades);
        errors[i] = halves::magnitude(difference);
        excesses[i] = halves::fused(halves::negated(rtol_), magnitudes, errors[i]);
        found.overruns |= room(records_[relative], magnitudes, errors[i]) | room(records_[ulp], binades, errors[i]);
        add_products(references, x, x);
        add_products(differences, difference, difference);
        add_products(mixed, x, difference);
      }
      found.largest_error = halves::largest(found.largest_error, errors[0], errors[1]);
      largest_excess = halves::largest(largest_excess, excesses[0], excesses[1]);
    }
    const float xx = references.x + references.y, dd = differences.x + differences.y, xd = mixed.x + mixed.y;
    found.sums = {dd, xx, (xx + xd) + (xd + dd), xx + xd};
    found.overruns |= halves::minus(atol_, largest_excess);
    const bool run_squares_cancel = 2 * found.sums.run_squares < xx;
    if (!found.sums.are_finite() || run_squares_cancel) found.overruns = halves::signs;
    return found;
  }

  /// The sums are of four elements an instruction, and exact.
  __device__ __forceinline__ findings scan_integers(const Pair& pair) const {
    findings found;
    // Only with one zero for both sides is the distance of two flipped codes that of their values.
    if (pair.x.signs != pair.y.signs) found.overruns = halves::signs;
    const std::uint32_t zeros = pair.x.signs;
    std::uint32_t xx = 0, yy = 0, dd = 0;
#pragma unroll
    for (int w = 0; w < pair.x.word_count; ++w) {
      const std::uint32_t x = pair.x.words[w] ^ zeros, y = pair.y.words[w] ^ zeros;
      const std::uint32_t references = __vabsdiffu4(x, zeros), runs = __vabsdiffu4(y, zeros);
      const std::uint32_t distances = __vabsdiffu4(x, y);
      xx = __dp4a(references, references, xx);
      yy = __dp4a(runs, runs, yy);
      dd = __dp4a(distances, distances, dd);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const unsigned two_bytes = i == 0 ? 0x4140 : 0x4342;
        const std::uint32_t magnitudes = __byte_perm(references, 0, two_bytes);
        const std::uint32_t errors = __byte_perm(distances, 0, two_bytes);
        found.largest_error = halves::larger(found.largest_error, errors);
        found.overruns |= room(records_[relative], magnitudes, errors);
        found.overruns |= halves::fused(rtol_, magnitudes, halves::minus(atol_, errors));
      }
    }
    found.sums = {static_cast<float>(dd), static_cast<float>(xx), static_cast<float>(yy),
                  static_cast<float>(static_cast<int>(xx + yy - dd) / 2)};
    return found;
  }

  std::uint32_t rtol_, atol_;
  /// The warp's largest errors. That in ULPs is over the reference's power of two.
  std::uint32_t records_[error_kinds] = {};
};

#endif
#endif

/// After each failure in a row, a screen rests for twice as many tiles, so that it costs little where all are wrong.
class backoff {
 public:
  __device__ bool is_due() const { return (tiles_since_success_ & (tiles_since_success_ - 1)) == 0; }
  __device__ void note(bool succeeded) { tiles_since_success_ = succeeded ? 0 : tiles_since_success_ + 1; }

 private:
  std::uint32_t tiles_since_success_ = 0;
};

}  // namespace kernelscope::gpu
