#pragma once

#include <cstdint>

#include "core/layout.hpp"

namespace kernelscope {

/// A `tolerance`, settled for one pair of dtypes.
struct match_rule {
  double rtol = 0;
  double atol = 0;
  /// Adds this many times the reference's typical magnitude to `atol`, which the backend does with `at_scale`.
  double atol_per_scale = 0;
  bool equal_nan = false;
  /// Each step of the test is rounded to this type.
  dtype arithmetic = dtype::f64;
  /// A ULP is `ulp_of_one` times the value's power of two, held between these limits. Integers have all three at 1.
  double ulp_of_one = 1;
  double lowest_binade = 1;
  double highest_binade = 1;
  /// Sums are taken of values times this power of two, which keeps the squares of extreme f64 values in range.
  double unit = 1;

  KS_HOST_DEVICE match_rule at_scale(double scale) const {
    match_rule result = *this;
    result.atol += atol_per_scale * scale;
    result.atol_per_scale = 0;
    return result;
  }

  KS_HOST_DEVICE double ulp_at(double magnitude) const {
    const auto binade = detail::bit_cast<double>(detail::bit_cast<std::uint64_t>(magnitude) >> 52 << 52);
    return ulp_of_one * (binade < lowest_binade ? lowest_binade : binade > highest_binade ? highest_binade : binade);
  }

  /// Both arguments are magnitudes, of finite elements.
  KS_HOST_DEVICE bool allows(double error, double reference) const {
    return arithmetic == dtype::f64 ? allows_in_f64(error, reference) : allows_rounded(error, reference);
  }

  KS_HOST_DEVICE bool allows_in_f64(double error, double reference) const {
#if defined(__CUDA_ARCH__)
    return error <= atol + __dmul_rn(rtol, reference);  // Not fused, so that it rounds as the host does.
#else
    return error <= atol + rtol * reference;
#endif
  }

  /// Fast paths test against these slightly tighter limits, and leave what comes closer to `allows`.
  KS_HOST_DEVICE double sure_rtol() const { return rtol * sure_share(); }
  KS_HOST_DEVICE double sure_atol() const {
    const double lost = arithmetic == dtype::f64 ? 0 : decode(arithmetic, 1);
    return atol * sure_share() > lost ? atol * sure_share() - lost : 0;
  }

 private:
  KS_HOST_DEVICE double sure_share() const {
    const int bits = info(arithmetic).mantissa_bits;
    return bits < 3 ? 0 : 1 - detail::power_of_two(bits < 23 ? 2 - bits : -20);
  }

  KS_HOST_DEVICE double rounded(double value) const {
    return decode(arithmetic, encode(arithmetic, static_cast<float>(value)));
  }

  KS_HOST_DEVICE bool allows_rounded(double error, double reference) const {
    const double allowed = rounded(static_cast<float>(atol) + rounded(static_cast<float>(rtol) * reference));
    return error == 0 || (rounded(error) <= allowed && rounded(error) < detail::infinity());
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
