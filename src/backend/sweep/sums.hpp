#pragma once

#include "backend/sweep/element.hpp"

// What the first sweep adds up. Doubles hold the product of two floats exactly.

namespace kernelscope::sweep {

inline double root_mean(double squares, double count) { return std::sqrt(squares / larger(count, 1.0)); }

/// Sums over some elements, from which follow their error, and the gain and the offset that fit them best. Each is of
/// a product of two of the weighted reference (x), the weighted run (y), the error (e) and the weight (w).
struct moments {
  double count = 0, ee = 0, xe = 0, xx = 0, yy = 0, we = 0, ww = 0;

  KS_HOST_DEVICE static moments of(const element& each) {
    const float weighted_y = capped(each.y * each.weight, largest_error);
    const double w = each.weight, x = each.x * each.weight, y = weighted_y;
    // Where the run is far smaller than the reference, the error as a float would lose the run's digits.
    const double e = fabsf(each.error) < fabsf(weighted_y) ? each.error : y - x;
    return {1, e * e, x * e, x * x, y * y, w * e, w * w};
  }
  /// Only an ordinary element counts.
  KS_HOST_DEVICE static moments if_ordinary(const element& each) {
    moments own = of(each);
    own.count = each.is_ordinary() ? 1 : 0;
    return own;
  }
  KS_HOST_DEVICE void operator+=(const moments& b) {
    *this = {count + b.count, ee + b.ee, xe + b.xe, xx + b.xx, yy + b.yy, we + b.we, ww + b.ww};
  }
  double level() const { return root_mean(ee, count); }
  double gain() const { return xx > 0 ? 1 + xe / xx : 1; }
};

/// Of one row: the reference's magnitudes, how many are not zero, and products of it (x) and the difference (d).
struct row_sums {
  double magnitudes = 0, nonzero = 0, xx = 0, xd = 0, dd = 0;

  KS_HOST_DEVICE void add(const element_values& each) {
    const double x = each.x, d = each.y - x;
    *this = {magnitudes + std::fabs(x), nonzero + (each.x != 0 ? 1.0 : 0.0), xx + x * x, xd + x * d, dd + d * d};
  }
};

/// As `diff` scales its rows.
KS_HOST_DEVICE inline float inverse_row_scale(double magnitudes, double nonzero, float least_scale) {
  constexpr double deviation_per_magnitude = 1.25;
  const auto own = static_cast<float>(deviation_per_magnitude * magnitudes / larger(nonzero, 1.0));
  const float most = larger(own, least_scale), ratio = smaller(own, least_scale) / most;
  return 1 / (most * sqrtf(fmaf(ratio, ratio, 1)));
}

/// Of the ordinary elements, with no weight of their own: that depends on the reference, and would bias a cosine.
struct value_sums {
  /// Of the reference (x) and the run (y).
  double x = 0, y = 0, xx = 0, yy = 0, xy = 0;
  /// Of the reference (s) and the difference (d), over their row's scale.
  double ss = 0, sd = 0, dd = 0;
  float run_lowest = HUGE_VALF, run_highest = -HUGE_VALF, reference_largest = 0;
  /// The OR of the magnitudes' bits as floats.
  std::uint32_t reference_bits = 0, run_bits = 0;

  /// All but what `add_row` adds.
  KS_HOST_DEVICE void add(const element_values& each) {
    const double a = each.x, b = each.y;
    x += a;
    y += b;
    yy += b * b;
    xy += a * b;
    if (each.is != role::ordinary) return;
    run_lowest = smaller(run_lowest, each.y);
    run_highest = larger(run_highest, each.y);
    reference_largest = larger(reference_largest, fabsf(each.x));
    reference_bits |= detail::bit_cast<std::uint32_t>(fabsf(each.x));
    run_bits |= detail::bit_cast<std::uint32_t>(fabsf(each.y));
  }

  KS_HOST_DEVICE void add_row(const row_sums& row, double inverse_scale) {
    const double factor = inverse_scale * inverse_scale;
    xx += row.xx;
    ss += row.xx * factor;
    sd += row.xd * factor;
    dd += row.dd * factor;
  }

  KS_HOST_DEVICE void operator+=(const value_sums& b) {
    x += b.x;
    y += b.y;
    xx += b.xx;
    yy += b.yy;
    xy += b.xy;
    ss += b.ss;
    sd += b.sd;
    dd += b.dd;
    run_lowest = smaller(run_lowest, b.run_lowest);
    run_highest = larger(run_highest, b.run_highest);
    reference_largest = larger(reference_largest, b.reference_largest);
    reference_bits |= b.reference_bits;
    run_bits |= b.run_bits;
  }
};

}  // namespace kernelscope::sweep
