#include "tensor/tolerance.hpp"

#include <algorithm>
#include <cmath>

#include "core/format.hpp"

namespace kernelscope {
namespace {

/// Default limits, in units of the coarser type's unit roundoff.
struct allowance {
  double element, relative_l2;
};

/// f32 and f64 are their own accumulators, so the order of a sum shows: 16,384 terms in a row leave about 40 units.
constexpr allowance wide_allowance{512, 128};
/// 16-bit results are summed in f32. What shows is the rounding of a few operands and intermediates.
constexpr allowance half_allowance{8, 4};
/// Narrower results are rounded once, and may land on a neighbour of the reference's code.
constexpr allowance narrow_allowance{2, 1.5};
/// Keeps a result that is off by a factor of two from passing in the formats that have next to no mantissa.
constexpr double largest_roundoff = 0.125;

dtype coarser(dtype a, dtype b) {
  if (!is_floating(a) || !is_floating(b)) return is_floating(a) ? a : b;
  return info(a).mantissa_bits < info(b).mantissa_bits ? a : b;
}

value_grid grid_of(dtype type) {
  if (!is_floating(type)) return {};
  const dtype_info format = info(type);
  return {std::ldexp(1.0, -format.mantissa_bits), std::ldexp(1.0, (format.mantissa_bits > 0 ? 1 : 0) - format.bias),
          std::ldexp(1.0, std::ilogb(decode(type, detail::largest_finite_code(format))))};
}

double smallest_step(dtype type) { return is_floating(type) ? decode(type, 1) : 0; }

double checked(const char* name, double value) {
  if (!(value >= 0) || std::isinf(value)) fail("compare", "{} is {}; expected a finite number, 0 or more", name, value);
  return value;
}

}  // namespace

settled_tolerance settle(const tolerance& limits, dtype reference, dtype run) {
  const dtype arithmetic = limits.arithmetic.value_or(dtype::f64);
  if (info(arithmetic).specials != special_values::ieee) {
    fail("compare", "the tolerance's arithmetic is {}; expected f64, f32, f16, bf16 or e5m2", info(arithmetic).name);
  }
  settled_tolerance result{{.equal_nan = limits.equal_nan,
                            .rounds = arithmetic != dtype::f64,
                            .arithmetic = grid_of(arithmetic),
                            .ulps = grid_of(coarser(reference, run))},
                           detail::infinity()};
  match_rule& rule = result.rule;
  const dtype_info format = info(coarser(reference, run));
  const bool floating = format.kind == dtype_kind::floating;
  // The reference may lie beyond the coarser type's range, and its ULPs go on there.
  if (floating) rule.ulps.highest_binade = grid_of(dtype::f64).highest_binade;
  if (limits.rtol || limits.atol) {
    rule.rtol = checked("rtol", limits.rtol.value_or(0));
    rule.atol = checked("atol", limits.atol.value_or(0));
  } else if (floating) {
    const allowance allowed = format.bits > 16 ? wide_allowance : format.bits > 8 ? half_allowance : narrow_allowance;
    const double roundoff = std::min(rule.ulps.step_of_one / 2, largest_roundoff);
    rule.rtol = rule.atol_per_scale = allowed.element * roundoff;
    // Values below a type's range may round to zero one by one. The L2 limit refuses a tensor where all have.
    rule.atol = std::max(smallest_step(reference), smallest_step(run)) / 2;
    result.relative_l2_limit = allowed.relative_l2 * roundoff;
  }
  return result;
}

}  // namespace kernelscope
