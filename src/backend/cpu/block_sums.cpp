#include "backend/cpu/block_sums.hpp"

#include "backend/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/block_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kernelscope::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using doubles = hn::ScalableTag<double>;

inline double total(hn::Vec<doubles> lanes) { return hn::GetLane(hn::SumOfLanes(doubles(), lanes)); }
inline double largest(hn::Vec<doubles> lanes) { return hn::GetLane(hn::MaxOfLanes(doubles(), lanes)); }

summary_block summarize_block(const double* values, std::int64_t count) {
  const doubles d;
  const auto pivot = hn::Set(d, values[0]), zero = hn::Zero(d);
  auto low = pivot, high = pivot, sum = zero, squares = zero, shifted_sum = zero, shifted_squares = zero;
  std::size_t zeros = 0;
  for (std::int64_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, values + i), shifted = hn::Sub(x, pivot);
    low = hn::Min(low, x);
    high = hn::Max(high, x);
    sum = hn::Add(sum, x);
    squares = hn::MulAdd(x, x, squares);
    shifted_sum = hn::Add(shifted_sum, shifted);
    shifted_squares = hn::MulAdd(shifted, shifted, shifted_squares);
    zeros += hn::CountTrue(d, hn::Eq(x, zero));
  }
  return {{count, values[0], total(shifted_sum), total(shifted_squares)},
          total(sum),
          total(squares),
          -largest(hn::Neg(low)),
          largest(high),
          static_cast<std::int64_t>(zeros)};
}

comparison_block compare_block(const double* reference, const double* run, std::int64_t count, const match_rule& rule,
                               double* relative, double* ulp) {
  const doubles d;
  const auto zero = hn::Zero(d), exponent_bits = hn::Set(d, detail::infinity());
  const auto lowest = hn::Set(d, rule.ulps.lowest_binade), highest = hn::Set(d, rule.ulps.highest_binade);
  const auto steps = hn::Set(d, 0.5 / rule.ulps.step_of_one), sure_rtol = hn::Set(d, rule.sure_rtol());
  auto error_squares = zero, reference_squares = zero, run_squares = zero, products = zero;
  auto most_absolute = zero, most_relative = zero, most_ulp = zero, excess = zero;
  for (std::int64_t i = 0; i < count; i += hn::Lanes(d)) {
    const auto x = hn::LoadU(d, reference + i), y = hn::LoadU(d, run + i);
    const auto error = hn::Abs(hn::Sub(y, x)), magnitude = hn::Abs(x);
    error_squares = hn::MulAdd(error, error, error_squares);
    reference_squares = hn::MulAdd(x, x, reference_squares);
    run_squares = hn::MulAdd(y, y, run_squares);
    products = hn::MulAdd(x, y, products);
    excess = hn::Max(excess, hn::NegMulAdd(sure_rtol, magnitude, error));

    // Inverting the exponent bits of 2^e gives 2 / 2^e, without a division.
    const auto inverse_binade = hn::AndNot(hn::Min(hn::Max(magnitude, lowest), highest), exponent_bits);
    const auto ulps = hn::Mul(hn::Mul(error, inverse_binade), steps);
    const auto ratio = hn::IfThenZeroElse(hn::Eq(error, zero), hn::Div(error, magnitude));
    hn::StoreU(ratio, d, relative + i);
    hn::StoreU(ulps, d, ulp + i);
    most_absolute = hn::Max(most_absolute, error);
    most_relative = hn::Max(most_relative, ratio);
    most_ulp = hn::Max(most_ulp, ulps);
  }
  return {{total(error_squares), total(reference_squares), total(run_squares), total(products)},
          largest(most_absolute),
          largest(most_relative),
          largest(most_ulp),
          largest(excess) <= rule.sure_atol()};
}

}  // namespace kernelscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernelscope::cpu {

summary_block summarize_block(const double* values, std::int64_t count) {
  return KS_SIMD(summarize_block)(values, count);
}

comparison_block compare_block(const double* reference, const double* run, std::int64_t count, const match_rule& rule,
                               double* relative, double* ulp) {
  return KS_SIMD(compare_block)(reference, run, count, rule, relative, ulp);
}

}  // namespace kernelscope::cpu
#endif
