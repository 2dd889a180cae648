#pragma once

#include <cstdint>

#include "core/layout.hpp"

namespace kernelscope {

/// The values that a dtype can hold. Integers have all three at 1.
struct value_grid {
  /// The distance between neighbours is this times their power of two, which is held between the two limits.
  double step_of_one = 1;
  double lowest_binade = 1;
  double highest_binade = 1;

  KS_HOST_DEVICE double binade_of(double magnitude) const {
    const auto binade = detail::bit_cast<double>(detail::bit_cast<std::uint64_t>(magnitude) >> 52 << 52);
    return binade < lowest_binade ? lowest_binade : binade > highest_binade ? highest_binade : binade;
  }

  KS_HOST_DEVICE double step_at(double magnitude) const { return step_of_one * binade_of(magnitude); }

  /// Rounds as a framework does: to f32, and then to a grid no finer than that. Far less code than `encode`.
  KS_HOST_DEVICE double rounded(double magnitude) const {
    const double single = static_cast<float>(magnitude), shifter = step_at(single) * 0x1p52;
    const double result = single + shifter - shifter;
    return result < 2 * highest_binade ? result : detail::infinity();
  }
};

/// A `tolerance`, settled for one pair of dtypes.
struct match_rule {
  double rtol = 0;
  double atol = 0;
  /// Adds this many times the reference's typical magnitude to `atol`, which the backend does with `at_scale`.
  double atol_per_scale = 0;
  bool equal_nan = false;
  /// Whether each step of the test is rounded to `arithmetic`.
  bool rounds = false;
  value_grid arithmetic;
  /// That of the coarser dtype, whose steps are the ULPs.
  value_grid ulps;
  /// Sums are taken of values times this power of two, which keeps the squares of extreme f64 values in range.
  double unit = 1;

  KS_HOST_DEVICE match_rule at_scale(double scale) const {
    match_rule result = *this;
    result.atol += atol_per_scale * scale;
    result.atol_per_scale = 0;
    return result;
  }

  /// Both arguments are magnitudes, of finite elements.
  KS_HOST_DEVICE bool allows(double error, double reference) const {
    if (rounds) return allows_rounded(error, reference);
#if defined(__CUDA_ARCH__)
    return error <= atol + __dmul_rn(rtol, reference);  // Not fused, so that it rounds as the host does.
#else
    return error <= atol + rtol * reference;
#endif
  }

  /// Fast paths test against these slightly tighter limits, and leave what comes closer to `allows`.
  KS_HOST_DEVICE double sure_rtol() const { return rtol * sure_share(); }
  KS_HOST_DEVICE double sure_atol() const {
    const double lost = rounds ? arithmetic.step_at(0) : 0;
    return atol * sure_share() > lost ? atol * sure_share() - lost : 0;
  }

  /// An error beyond these slightly looser limits surely does not match. Infinite or NaN if there are none.
  KS_HOST_DEVICE double hopeless_rtol() const { return rtol / sure_share(); }
  KS_HOST_DEVICE double hopeless_atol() const {
    return (atol + (rounds ? 2 * arithmetic.step_at(0) : 0)) / sure_share();
  }

 private:
  KS_HOST_DEVICE double sure_share() const {
    const double margin = 0x1p-20 + (rounds ? 4 * arithmetic.step_of_one : 0);
    return margin < 1 ? 1 - margin : 0;
  }

  KS_HOST_DEVICE bool allows_rounded(double error, double reference) const {
    const double allowed =
        arithmetic.rounded(static_cast<float>(atol) + arithmetic.rounded(static_cast<float>(rtol) * reference));
    return error == 0 || (arithmetic.rounded(error) <= allowed && arithmetic.rounded(error) < detail::infinity());
  }
};

// The reference's typical magnitude comes from a fixed sample, so that a comparison needs only one pass.

inline constexpr int scale_samples = 256;

/// Sample `k` as a key that orders magnitudes to within an eighth, with the value's sign. 0 stands for no information.
KS_HOST_DEVICE inline int scale_key(const layout& reference, int k) {
  std::int64_t index = k;
  if (reference.size > scale_samples) {
    // One element from each stretch, at a scattered place, so that the sample does not follow a column.
    const std::int64_t begin = reference.size / scale_samples * k + reference.size % scale_samples * k / scale_samples;
    const std::uint64_t scattered = (static_cast<std::uint64_t>(k) + 1) * 0x9E3779B97F4A7C15;
    index = begin + static_cast<std::int64_t>((scattered ^ scattered >> 32) % (reference.size / scale_samples));
  }
  if (index >= reference.size) return 0;
  const double value = decode(reference.type, reference.code_at(index)), magnitude = __builtin_fabs(value);
  if (!(magnitude < detail::infinity())) return 0;
  const auto key = static_cast<int>(detail::bit_cast<std::uint64_t>(magnitude) >> 49);
  return value < 0 ? -key : key;
}

/// The median magnitude of the positive samples or of the negative ones, whichever is smaller: a mask of huge negative
/// values must not loosen the test. `count(low, high)` gives the number of keys in [low, high].
template <class Count>
KS_HOST_DEVICE double typical_magnitude(const Count& count) {
  constexpr int key_limit = 1 << 14;
  constexpr int least_share = 16;  // A sign with fewer than one in this many samples says nothing of the bulk.
  const int positive = count(1, key_limit), negative = count(-key_limit, -1);
  const bool use_positive = positive > 0 && positive * least_share >= negative;
  const bool use_negative = negative > 0 && negative * least_share >= positive;
  if (!use_positive && !use_negative) return 0;
  int below = 0;
  for (int step = key_limit / 2; step > 0; step /= 2) {
    const bool reached = (use_positive && 2 * count(1, below + step) >= positive) ||
                         (use_negative && 2 * count(-below - step, -1) >= negative);
    if (!reached) below += step;
  }
  return detail::bit_cast<double>(static_cast<std::uint64_t>(below + 1) << 49);
}

}  // namespace kernelscope
