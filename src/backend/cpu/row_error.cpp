#include "backend/cpu/row_error.hpp"

#include "backend/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/row_error.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kernelscope::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using floats = hn::ScalableTag<float>;
using lanes_of_float = hn::Vec<floats>;

/// Errors are capped here, so that sums of their squares stay finite.
constexpr float largest_error = 1e9F;

HWY_INLINE float total(lanes_of_float values) { return hn::GetLane(hn::SumOfLanes(floats(), values)); }
HWY_INLINE float largest(lanes_of_float values) { return hn::GetLane(hn::MaxOfLanes(floats(), values)); }

HWY_INLINE std::uint32_t all_bits(lanes_of_float values) {
  const hn::RebindToUnsigned<floats> words;
  HWY_ALIGN std::uint32_t lanes[hn::MaxLanes(words)] = {};
  hn::Store(hn::BitCast(words, values), words, lanes);
  std::uint32_t bits = 0;
  for (const std::uint32_t lane : lanes) bits |= lane;
  return bits;
}

/// Lanes from `valid` on are zero.
template <bool Partial>
HWY_INLINE lanes_of_float load(const float* from, std::int64_t valid) {
  const auto values = hn::LoadU(floats(), from);
  if constexpr (Partial) return hn::IfThenElseZero(hn::FirstN(floats(), valid), values);
  return values;
}

struct extent_lanes {
  lanes_of_float x_sum, y_sum, x_max, y_max, nonzero, x_bits, y_bits;
};

template <bool Partial>
HWY_INLINE void scan_lanes(const float* reference, const float* run, std::int64_t valid, extent_lanes& so_far) {
  const auto x = hn::Abs(load<Partial>(reference, valid)), y = hn::Abs(load<Partial>(run, valid));
  so_far.x_sum = hn::Add(so_far.x_sum, x);
  so_far.y_sum = hn::Add(so_far.y_sum, y);
  so_far.x_max = hn::Max(so_far.x_max, x);
  so_far.y_max = hn::Max(so_far.y_max, y);
  so_far.nonzero = hn::Add(so_far.nonzero, hn::IfThenZeroElse(hn::Eq(x, hn::Zero(floats())), hn::Set(floats(), 1.0F)));
  so_far.x_bits = hn::Or(so_far.x_bits, x);
  so_far.y_bits = hn::Or(so_far.y_bits, y);
}

row_extent scan(const float* reference, const float* run, std::int64_t count) {
  const auto zero = hn::Zero(floats());
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(floats()));
  extent_lanes all{zero, zero, zero, zero, zero, zero, zero};
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) scan_lanes<false>(reference + i, run + i, lanes, all);
  if (i < count) scan_lanes<true>(reference + i, run + i, count - i, all);
  return {total(all.x_sum),   total(all.y_sum),     largest(all.x_max),  largest(all.y_max),
          total(all.nonzero), all_bits(all.x_bits), all_bits(all.y_bits)};
}

struct error_lanes {
  lanes_of_float errors, signals, products, product_squares, peak, sizes, zeroed;
};

HWY_INLINE void add_to(float* sums, lanes_of_float values) {
  hn::StoreU(hn::Add(hn::LoadU(floats(), sums), values), floats(), sums);
}

template <bool Partial>
HWY_INLINE void weigh_lanes(const row_input& row, std::int64_t i, column_sums columns, error_lanes& so_far) {
  const floats d;
  const std::int64_t valid = row.count - i;
  for (const auto& [address, step] : row.ahead)
    __builtin_prefetch(reinterpret_cast<const void*>(address + i * step), 0, 2);
  const auto inverse = hn::Set(d, 1 / row.scale), cap = hn::Set(d, largest_error);
  const auto x = load<Partial>(row.reference + i, valid), y = load<Partial>(row.run + i, valid);
  const auto difference = row.difference != nullptr ? load<Partial>(row.difference + i, valid) : hn::Sub(y, x);
  const auto scaled = hn::Mul(x, inverse);
  const auto weight =
      hn::ApproximateReciprocalSqrt(hn::MulAdd(scaled, scaled, hn::LoadU(d, row.squared_column_scales + i)));
  const auto error = hn::Min(hn::Max(hn::Mul(hn::Mul(difference, inverse), weight), hn::Neg(cap)), cap);
  const auto signal = hn::Mul(scaled, weight);
  const auto product = hn::Mul(error, signal), square = hn::Mul(error, error), power = hn::Mul(signal, signal);
  so_far.errors = hn::Add(so_far.errors, square);
  so_far.signals = hn::Add(so_far.signals, power);
  so_far.products = hn::Add(so_far.products, product);
  so_far.product_squares = hn::MulAdd(product, product, so_far.product_squares);
  so_far.peak = hn::Max(so_far.peak, hn::Abs(error));
  so_far.sizes = hn::Add(so_far.sizes, hn::Abs(error));
  so_far.zeroed = hn::Add(so_far.zeroed, hn::IfThenElseZero(hn::Eq(y, hn::Zero(d)), square));
  add_to(columns.errors + i, error);
  add_to(columns.squares + i, square);
  add_to(columns.products + i, product);
}

row_error weigh(const row_input& input, column_sums columns) {
  // A copy, which the stores to the columns cannot alias.
  const row_input row = input;
  const auto zero = hn::Zero(floats());
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(floats()));
  error_lanes all{zero, zero, zero, zero, zero, zero, zero};
  std::int64_t i = 0;
  for (; i + lanes <= row.count; i += lanes) weigh_lanes<false>(row, i, columns, all);
  if (i < row.count) weigh_lanes<true>(row, i, columns, all);
  return {total(all.errors), total(all.signals), total(all.products), total(all.product_squares),
          largest(all.peak), total(all.sizes),   total(all.zeroed)};
}

void add(const float* values, std::int64_t count, float scale, float* sums) {
  const floats d;
  const auto inverse = hn::Set(d, 1 / scale);
  for (std::int64_t i = 0; i < count; i += static_cast<std::int64_t>(hn::Lanes(d))) {
    const auto magnitude = hn::Abs(load<true>(values + i, HWY_MIN(count - i, row_padding)));
    add_to(sums + i, hn::Mul(magnitude, inverse));
  }
}

}  // namespace kernelscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernelscope::cpu {

row_extent scan_row(const float* reference, const float* run, std::int64_t count) {
  static const auto chosen = KS_SIMD(scan);
  return chosen(reference, run, count);
}

row_error weigh_row(const row_input& row, column_sums columns) {
  static const auto chosen = KS_SIMD(weigh);
  return chosen(row, columns);
}

void add_magnitudes(const float* values, std::int64_t count, float scale, float* sums) {
  static const auto chosen = KS_SIMD(add);
  chosen(values, count, scale, sums);
}

}  // namespace kernelscope::cpu
#endif
