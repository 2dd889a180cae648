#pragma once

#include "backend/gpu/compare_tally.cuh"

// Measures a tile and counts its mismatches, in registers. Elements that lie too near the tolerance to tell, and tiles
// that f32 cannot do justice to, are read again one by one in f64, so verdicts are those of the host.

namespace kernelscope::gpu {

/// An error within the first surely matches, and one beyond the second surely does not.
template <class Real>
struct sure_limits {
  error_limit<Real> match, mismatch;
  float binade_limit;
};

/// In shared memory. Every thread of the block must call it.
template <class Pair, class Real = typename Pair::real>
__device__ __forceinline__ const sure_limits<Real>& settle_limits(const match_rule& rule) {
  // It multiplies 0, so it must be finite.
  constexpr float largest_rtol = 1e30F;
  __shared__ sure_limits<Real> limits;
  if (threadIdx.x == 0) {
    // Between integers, an error of exactly `atol` is common, and needs no margin.
    const double whole_atol = Pair::holds_floats || rule.rounds ? 0 : floor(rule.atol);
    limits.match = {fminf(__double2float_rd(rule.sure_rtol()), largest_rtol),
                    __double2float_rd(fmax(rule.sure_atol(), whole_atol))};
    limits.mismatch = {__double2float_ru(rule.hopeless_rtol()), __double2float_ru(rule.hopeless_atol())};
    if (!(limits.mismatch.rtol < largest_rtol)) limits.mismatch = {0, INFINITY};
    limits.binade_limit = twice_inverse_lowest_binade(rule);
  }
  __syncthreads();
  return limits;
}

/// The compiler would otherwise keep the fields that the main loop has read, for a rare path, by spilling them each
/// turn.
__device__ __forceinline__ const tiling& read_afresh(const tiling& plan) {
  const tiling* hidden = &plan;
  materialize(hidden);
  return *hidden;
}

/// One thread's way through the tiles that no screen has passed.
template <class Pair>
class tile_judge {
 public:
  using real = typename Pair::real;
  using mask = typename Pair::mask;

  __device__ tile_judge(const layout_pair& tensors, const tiling& plan, const match_rule& rule,
                        const sure_limits<real>& limits)
      : tensors_(tensors), plan_(plan), rule_(rule), limits_(limits) {}

  __device__ __forceinline__ void add(running_tally<Pair>& seen, Pair& pair, std::uint32_t number) {
    outcome found;
    // NaN and infinity come in runs, so a tile is only searched for them if the last had some, or its sums show any.
#pragma unroll 1
    for (bool searches = met_nonfinite_;; searches = true) {
      if constexpr (Pair::holds_floats) {
        if (searches && set_nonfinite_aside(seen, pair, number) == Pair::length) return;
        pair.decode_afresh();
      }
      found = measure_and_test(pair);
      if (!Pair::holds_floats || searches || found.errors.sums.are_finite()) break;
      pair.decode_afresh();
    }

    const bool sound = is_sound(pair, found.errors);
    if (sound) {
      seen.add(found.errors, number);
      if constexpr (zeros_apart) seen.add_error_at_zero(found.errors.largest_at_zero, rule_, number);
      if (found.wrong != 0) add_mismatches<false>(seen, pair, found.wrong, number);
    }
    const mask doubtful = sound ? found.unsure & ~found.wrong : pair.x.whole;
    if (doubtful != 0) add_exactly(seen, doubtful, number, sound);
  }

 private:
  /// Else their infinite relative errors could not be told from an overflow.
  static constexpr bool zeros_apart = has_wide_range<Pair::reference_type>;
  static constexpr bool poison_is_nan = Pair::holds_floats && decltype(Pair::y)::bits >= 16;

  struct outcome {
    tile_errors<real> errors;
    /// Those that do not surely match, and among them those that surely do not.
    mask unsure = 0, wrong = 0;
  };

  __device__ __forceinline__ outcome measure_and_test(const Pair& pair) const {
    const sure_limits<real> limits = limits_;
    sign_bits<Pair::length> unsure, wrong;
    const auto errors = measure<zeros_apart>(pair, limits.binade_limit, [&](int i, real magnitude, real error) {
      unsure.add(i, limits.match.room(magnitude, error));
      wrong.add(i, limits.mismatch.room(magnitude, error));
    });
    outcome found{errors, unsure.mask(), wrong.mask()};
    if constexpr (Pair::holds_floats) {
      // None of this may be put off until the sums are known to be finite.
      tile_errors<real>& t = found.errors;
      materialize_each(found.unsure, found.wrong, t.sums.products);
      materialize_each(t.largest_at_zero, t.largest_absolute, t.largest_relative, t.largest_ulp);
    }
    return found;
  }

  /// Returns how many pairs that were.
  __device__ __forceinline__ int set_nonfinite_aside(running_tally<Pair>& seen, Pair& pair, std::uint32_t number) {
    const auto found = find_nonfinite(pair, rule_.equal_nan);
    if (found.mismatches != 0) add_mismatches<true>(seen, pair, found.mismatches, number);
    met_nonfinite_ = found.all != 0;
    seen.shared.unmeasured += count_bits(found.all);
    if (found.all != pair.x.whole) {
      pair.x.clear(found.all);
      pair.y.clear(found.all);
    }
    return count_bits(found.all);
  }

  template <bool Nonfinite>
  __device__ __forceinline__ static void add_mismatches(running_tally<Pair>& seen, Pair& pair, mask positions,
                                                        std::uint32_t number) {
    pair.decode_afresh();
    const mask poisoned = Nonfinite || !poison_is_nan ? positions & pair.y.find(Pair::poison) : 0;
    const std::uint32_t count = count_bits(positions), poisoned_count = count_bits(poisoned);
    seen.shared.mismatches.add({count, Nonfinite ? count : 0, poisoned_count, number});
  }

  /// Judges the finite ones among some elements, and also measures them if f32 could not.
  __device__ __forceinline__ void add_exactly(running_tally<Pair>& seen, mask elements, std::uint32_t number,
                                              bool measured) const {
    const tile_place at = read_afresh(plan_).locate(number);
#pragma unroll 1
    for (auto left = static_cast<mask>(elements & at.inside); left != 0; left &= left - 1) {
      const distance element = plan_.element(at, lowest_bit(left));
      const exact_pair<Pair> pair(tensors_, element);
      if (!pair.is_finite()) continue;
      if (!pair.matches(rule_)) {
        const bool is_poison = decltype(Pair::y)::elements(tensors_.second)[element.second] == Pair::poison;
        seen.shared.mismatches.add({1, 0, is_poison ? 1U : 0U, number});
      }
      if constexpr (has_wide_range<Pair::reference_type> || has_wide_range<Pair::run_type>) {
        if (!measured) seen.add(pair, rule_, number);
      }
    }
  }

  const layout_pair& tensors_;
  const tiling& plan_;
  const match_rule& rule_;
  const sure_limits<real>& limits_;
  bool met_nonfinite_ = false;
};

}  // namespace kernelscope::gpu
