#include "backend/cpu/sweep/strip_sums.hpp"

#include "backend/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/sweep/strip_sums.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/sweep/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernelscope::cpu::HWY_NAMESPACE::sweeps {

HWY_INLINE double_lanes load_widened(const float* from) {
  return hn::PromoteTo(doubles(), hn::Load(hn::Rebind<float, doubles>(), from));
}

HWY_INLINE hn::Mask<integers> are_ordinary(const strip& elements, int i) {
  const auto* const roles = reinterpret_cast<const std::int32_t*>(elements.roles + i);
  return hn::Eq(hn::Load(integers(), roles), hn::Set(integers(), static_cast<int>(sweep::role::ordinary)));
}

void add_extremes(const strip& elements, sweep::row_sums& row, sweep::value_sums& values) {
  const floats d;
  auto lowest = hn::Set(d, values.run_lowest), highest = hn::Set(d, values.run_highest);
  auto largest = hn::Set(d, values.reference_largest), x_bits = hn::Zero(d), y_bits = x_bits, nonzero = x_bits;
  for (int i = 0; i < elements.padded; i += float_count()) {
    const auto x = hn::Abs(hn::Load(d, elements.x + i)), y = hn::Load(d, elements.y + i);
    const auto is_ordinary = hn::RebindMask(d, are_ordinary(elements, i));
    lowest = hn::Min(lowest, hn::IfThenElse(is_ordinary, y, hn::Set(d, HUGE_VALF)));
    highest = hn::Max(highest, hn::IfThenElse(is_ordinary, y, hn::Set(d, -HUGE_VALF)));
    largest = hn::Max(largest, x);
    x_bits = hn::Or(x_bits, x);
    y_bits = hn::Or(y_bits, y);
    nonzero = hn::Add(nonzero, hn::IfThenZeroElse(hn::Eq(x, hn::Zero(d)), hn::Set(d, 1.0F)));
  }
  values.run_lowest = hn::GetLane(hn::MinOfLanes(d, lowest));
  values.run_highest = hn::GetLane(hn::MaxOfLanes(d, highest));
  values.reference_largest = hn::GetLane(hn::MaxOfLanes(d, largest));
  values.reference_bits |= all_bits(x_bits);
  values.run_bits |= all_bits(hn::Abs(y_bits));
  row.nonzero += total(nonzero);
}

void values_of_strip(const strip& elements, sweep::row_sums& row, sweep::value_sums& values) {
  const auto zero = hn::Zero(doubles());
  auto magnitudes = zero, xs = zero, ys = zero, xx = zero, yy = zero, xy = zero, xd = zero, dd = zero;
  for (int i = 0; i < elements.padded; i += static_cast<int>(hn::Lanes(doubles()))) {
    const auto x = load_widened(elements.x + i), y = load_widened(elements.y + i), d = hn::Sub(y, x);
    magnitudes = hn::Add(magnitudes, hn::Abs(x));
    xs = hn::Add(xs, x);
    ys = hn::Add(ys, y);
    xx = hn::MulAdd(x, x, xx);
    yy = hn::MulAdd(y, y, yy);
    xy = hn::MulAdd(x, y, xy);
    xd = hn::MulAdd(x, d, xd);
    dd = hn::MulAdd(d, d, dd);
  }
  row = {row.magnitudes + total(magnitudes), row.nonzero, row.xx + total(xx), row.xd + total(xd), row.dd + total(dd)};
  values.x += total(xs);
  values.y += total(ys);
  values.yy += total(yy);
  values.xy += total(xy);
  add_extremes(elements, row, values);
}

HWY_INLINE void add_product(double_lanes a, double_lanes b, double_lanes& in_strip, double* in_columns) {
  in_strip = hn::MulAdd(a, b, in_strip);
  hn::Store(hn::MulAdd(a, b, hn::Load(doubles(), in_columns)), doubles(), in_columns);
}

sweep::moments moments_of_strip(const strip& elements, column_moments& columns) {
  const floats d;
  const int padded = elements.padded;
  alignas(64) float weighted_x[strip_length], weighted_y[strip_length];
  const auto cap = hn::Set(d, sweep::largest_error);
  auto count = hn::Zero(integers());
  for (int i = 0; i < padded; i += float_count()) {
    const auto weight = hn::Load(d, elements.weights + i);
    hn::Store(hn::Mul(hn::Load(d, elements.x + i), weight), d, weighted_x + i);
    hn::Store(hn::Min(hn::Max(hn::Mul(hn::Load(d, elements.y + i), weight), hn::Neg(cap)), cap), d, weighted_y + i);
    const auto minus_one = hn::VecFromMask(integers(), are_ordinary(elements, i));
    count = hn::Sub(count, minus_one);
    hn::Store(hn::Sub(hn::Load(integers(), columns.counts + i), minus_one), integers(), columns.counts + i);
  }

  const auto zero = hn::Zero(doubles());
  auto ee = zero, xe = zero, xx = zero, yy = zero, we = zero, ww = zero;
  for (int group = 0; group < padded / column_moments::group; ++group) {
    auto& products = columns.products[group];
    for (int lane = 0; lane < column_moments::group; lane += static_cast<int>(hn::Lanes(doubles()))) {
      const int i = group * column_moments::group + lane;
      const auto x = load_widened(weighted_x + i), y = load_widened(weighted_y + i);
      const auto error = load_widened(elements.errors + i), w = load_widened(elements.weights + i);
      const auto e = hn::IfThenElse(hn::Lt(hn::Abs(error), hn::Abs(y)), error, hn::Sub(y, x));
      add_product(e, e, ee, products[0] + lane);
      add_product(x, e, xe, products[1] + lane);
      add_product(x, x, xx, products[2] + lane);
      add_product(y, y, yy, products[3] + lane);
      add_product(w, e, we, products[4] + lane);
      add_product(w, w, ww, products[5] + lane);
    }
  }
  const double ordinary = hn::GetLane(hn::SumOfLanes(integers(), count));
  return {ordinary, total(ee), total(xe), total(xx), total(yy), total(we), total(ww)};
}

}  // namespace kernelscope::cpu::HWY_NAMESPACE::sweeps
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernelscope::cpu {

void add_values(const strip& elements, sweep::row_sums& row, sweep::value_sums& values) {
  static const auto chosen = KS_SIMD(sweeps::values_of_strip);
  chosen(elements, row, values);
}

sweep::moments add_moments(const strip& elements, column_moments& columns) {
  static const auto chosen = KS_SIMD(sweeps::moments_of_strip);
  return chosen(elements, columns);
}

}  // namespace kernelscope::cpu
#endif
