#include "backend/cpu/row_error.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "backend/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/row_error.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace kernelscope::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using floats = hn::ScalableTag<float>;
using words = hn::RebindToSigned<floats>;
using lanes_of_float = hn::Vec<floats>;
using lanes_of_word = hn::Vec<words>;

constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(floats()));
/// The four arrays of so many columns take a quarter of the L1 cache.
constexpr std::int64_t block_columns = 512;

HWY_INLINE float total(lanes_of_float values) { return hn::GetLane(hn::SumOfLanes(floats(), values)); }
HWY_INLINE float largest(lanes_of_float values) { return hn::GetLane(hn::MaxOfLanes(floats(), values)); }
HWY_INLINE float largest(lanes_of_word bits) {
  return std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(words(), bits)));
}

HWY_INLINE std::uint32_t all_bits(lanes_of_word values) {
  HWY_ALIGN std::int32_t each[lanes] = {};
  hn::Store(values, words(), each);
  std::uint32_t bits = 0;
  for (const std::int32_t lane : each) bits |= lane;
  return bits;
}

template <class Stored>
HWY_INLINE const std::uint8_t* address(const void* row, std::int64_t i) {
  return static_cast<const std::uint8_t*>(row) + i * sizeof(Stored);
}

/// A vector from element `i` on. With `Partial` it reads nothing from `end` on, and those lanes are zero.
template <class Stored, bool Partial = false>
HWY_INLINE lanes_of_float load(const void* row, std::int64_t i, std::int64_t end = 0) {
  if constexpr (Partial) {
    Stored padded[lanes] = {};
    std::memcpy(padded, address<Stored>(row, i), (end - i) * sizeof(Stored));
    return load<Stored>(padded, 0);
  } else if constexpr (std::is_same_v<Stored, float>) {
    return hn::LoadU(floats(), reinterpret_cast<const float*>(address<float>(row, i)));
  } else {
    const hn::Rebind<Stored, floats> halves;
    const hn::Repartition<std::uint8_t, decltype(halves)> bytes;
    return hn::PromoteTo(floats(), hn::BitCast(halves, hn::LoadU(bytes, address<Stored>(row, i))));
  }
}

/// Into the L2 cache.
template <class Stored>
HWY_INLINE void fetch(const void* row, std::int64_t i) {
  __builtin_prefetch(address<Stored>(row, i), 0, 2);
}

/// Calls `visit` with a value of the dtype's type. Below AVX2, Highway's f16 load turns infinity and NaN into numbers.
template <class Visit>
HWY_INLINE auto with_stored([[maybe_unused]] dtype type, const Visit& visit) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if (type == dtype::bf16) return visit(hwy::bfloat16_t());
  if (type == dtype::f16) return visit(hwy::float16_t());
#endif
  return visit(float());
}

/// Magnitudes are ordered as their bits are, with NaN last.
struct extent_lanes {
  lanes_of_float x_sum;
  lanes_of_word nonzero, x_max, y_max, y_min, x_bits, y_bits;
};

template <class X, class Y, bool Partial>
HWY_INLINE void scan_lanes(row_bytes row, std::int64_t i, std::int64_t end, extent_lanes& so_far) {
  const auto x = hn::Abs(load<X, Partial>(row.reference, i, end)), y = hn::Abs(load<Y, Partial>(row.run, i, end));
  const auto x_bits = hn::BitCast(words(), x), y_bits = hn::BitCast(words(), y);
  so_far.x_sum = hn::Add(so_far.x_sum, x);
  so_far.nonzero = hn::Sub(so_far.nonzero, hn::VecFromMask(words(), hn::Gt(x_bits, hn::Zero(words()))));
  so_far.x_max = hn::Max(so_far.x_max, x_bits);
  so_far.y_max = hn::Max(so_far.y_max, y_bits);
  so_far.y_min = hn::Min(so_far.y_min, y_bits);
  so_far.x_bits = hn::Or(so_far.x_bits, x_bits);
  so_far.y_bits = hn::Or(so_far.y_bits, y_bits);
}

template <class X, class Y>
row_extent scan_as(std::int64_t count, row_bytes row, row_bytes ahead) {
  const auto none = hn::Zero(words());
  extent_lanes all{hn::Zero(floats()), none, none, none, hn::Set(words(), 1), none, none};
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    fetch<Y>(ahead.run, i);
    scan_lanes<X, Y, false>(row, i, count, all);
  }
  if (i < count) scan_lanes<X, Y, true>(row, i, count, all);
  return {.reference_sum = total(all.x_sum),
          .reference_max = largest(all.x_max),
          .run_max = largest(all.y_max),
          .run_has_zero = !hn::AllTrue(words(), hn::Gt(all.y_min, none)),
          .nonzero = static_cast<float>(hn::GetLane(hn::SumOfLanes(words(), all.nonzero))),
          .reference_bits = all_bits(all.x_bits),
          .run_bits = all_bits(all.y_bits)};
}

row_extent scan(const row_format& format, row_bytes row, row_bytes ahead) {
  const auto chosen = with_stored(format.reference, [&](auto x) {
    return with_stored(format.run, [](auto y) { return &scan_as<decltype(x), decltype(y)>; });
  });
  return chosen(format.count, row, ahead);
}

struct error_lanes {
  lanes_of_float errors, signals, products, product_squares, peak, sizes, zeroed;
};

/// A copy of the whole struct makes GCC keep it in memory, which halves the speed.
HWY_INLINE void copy_each(const error_lanes& from, error_lanes& to) {
  to.errors = from.errors;
  to.signals = from.signals;
  to.products = from.products;
  to.product_squares = from.product_squares;
  to.peak = from.peak;
  to.sizes = from.sizes;
  to.zeroed = from.zeroed;
}

HWY_INLINE void add_to(float* sums, lanes_of_float values) {
  hn::StoreU(hn::Add(hn::LoadU(floats(), sums), values), floats(), sums);
}

HWY_INLINE lanes_of_float capped(lanes_of_float values, float cap) {
  return hn::Min(hn::Max(values, hn::Set(floats(), -cap)), hn::Set(floats(), cap));
}

/// What a row needs: the least, a cap and the sum over its zeros, or its own differences too.
enum class care : std::uint8_t { simple, full, with_difference };

template <class X, class Y, care Care, bool Partial>
HWY_INLINE void weigh_lanes(const scaled_row& row, std::int64_t i, std::int64_t end, column_sums columns,
                            error_lanes& so_far) {
  const floats d;
  const auto inverse = hn::Set(d, 1 / row.scale);
  const auto x = load<X, Partial>(row.values.reference, i, end), y = load<Y, Partial>(row.values.run, i, end);
  const auto difference = Care == care::with_difference ? load<float, Partial>(row.difference, i, end) : hn::Sub(y, x);
  const auto scaled = hn::Mul(x, inverse);
  const auto weight =
      hn::ApproximateReciprocalSqrt(hn::MulAdd(scaled, scaled, hn::LoadU(d, columns.squared_scales + i)));
  const auto uncapped = hn::Mul(hn::Mul(difference, inverse), weight);
  const auto error = Care == care::simple ? uncapped : capped(uncapped, largest_error);
  const auto signal = hn::Mul(scaled, weight);
  const auto product = hn::Mul(error, signal), square = hn::Mul(error, error);
  so_far.errors = hn::Add(so_far.errors, square);
  so_far.signals = hn::MulAdd(signal, signal, so_far.signals);
  so_far.products = hn::Add(so_far.products, product);
  so_far.product_squares = hn::MulAdd(product, product, so_far.product_squares);
  so_far.peak = hn::Max(so_far.peak, hn::Abs(error));
  so_far.sizes = hn::Add(so_far.sizes, hn::Abs(error));
  if constexpr (Care != care::simple) {
    so_far.zeroed = hn::Add(so_far.zeroed, hn::IfThenElseZero(hn::Eq(y, hn::Zero(d)), square));
  }
  add_to(columns.errors + i, error);
  add_to(columns.squares + i, square);
  add_to(columns.products + i, product);
}

/// It takes copies, which the stores to the columns cannot alias.
template <class X, class Y, care Care>
void weigh_block(scaled_row row, std::int64_t begin, std::int64_t end, column_sums columns, error_lanes& so_far) {
  error_lanes all;
  copy_each(so_far, all);
  std::int64_t i = begin;
  for (; i + lanes <= end; i += lanes) {
    fetch<X>(row.ahead.reference, i);
    weigh_lanes<X, Y, Care, false>(row, i, end, columns, all);
  }
  copy_each(all, so_far);
  if (i < end) weigh_lanes<X, Y, Care, true>(row, i, end, columns, so_far);
}

template <care Care>
auto block_weigher(const row_format& format) {
  return with_stored(format.reference, [&](auto x) {
    return with_stored(format.run, [](auto y) { return &weigh_block<decltype(x), decltype(y), Care>; });
  });
}

void weigh(const row_format& format, std::span<const scaled_row> rows, column_sums columns, row_error* results) {
  const bool are_simple = std::ranges::all_of(rows, &scaled_row::is_simple);
  auto chosen = are_simple ? block_weigher<care::simple>(format) : block_weigher<care::full>(format);
  if (rows.front().difference != nullptr) chosen = &weigh_block<float, float, care::with_difference>;
  const auto zero = hn::Zero(floats());
  error_lanes sums[most_rows_at_once];
  for (std::size_t at = 0; at < rows.size(); ++at) sums[at] = {zero, zero, zero, zero, zero, zero, zero};
  for (std::int64_t begin = 0; begin < format.count; begin += block_columns) {
    const std::int64_t end = std::min(begin + block_columns, format.count);
    for (std::size_t at = 0; at < rows.size(); ++at) chosen(rows[at], begin, end, columns, sums[at]);
  }
  for (std::size_t at = 0; at < rows.size(); ++at) {
    const error_lanes& all = sums[at];
    results[at] = {total(all.errors), total(all.signals), total(all.products), total(all.product_squares),
                   largest(all.peak), total(all.sizes),   total(all.zeroed)};
  }
}

/// Lanes from `count` on are zero.
HWY_INLINE lanes_of_float load_padded(const float* values, std::int64_t i, std::int64_t count) {
  return hn::IfThenElseZero(hn::FirstN(floats(), std::min(count - i, lanes)), hn::LoadU(floats(), values + i));
}

float errors_of(const row_input& row, float scale, const float* squared_column_scales, float* errors) {
  const floats d;
  const auto inverse = hn::Set(d, 1 / scale);
  auto peak = hn::Zero(d);
  for (std::int64_t i = 0; i < row.count; i += lanes) {
    const auto x = load_padded(row.reference, i, row.count), y = load_padded(row.run, i, row.count);
    const auto difference = row.difference != nullptr ? load_padded(row.difference, i, row.count) : hn::Sub(y, x);
    const auto scaled = hn::Mul(x, inverse);
    const auto weight =
        hn::ApproximateReciprocalSqrt(hn::MulAdd(scaled, scaled, hn::LoadU(d, squared_column_scales + i)));
    const auto error = capped(hn::Mul(hn::Mul(difference, inverse), weight), largest_error);
    hn::StoreU(error, d, errors + i);
    peak = hn::Max(peak, hn::Abs(error));
  }
  return largest(peak);
}

nonfinite_counts clear(float* reference, float* run, float* difference, std::int64_t count, float limit) {
  const floats d;
  const auto infinity = hn::Set(d, INFINITY);
  std::int64_t all = 0, alike = 0;
  for (std::int64_t i = 0; i < count; i += lanes) {
    const auto x = load_padded(reference, i, count), y = load_padded(run, i, count);
    const auto is_finite = hn::And(hn::Lt(hn::Abs(x), infinity), hn::Lt(hn::Abs(y), infinity));
    const auto is_same = hn::Or(hn::Eq(x, y), hn::And(hn::IsNaN(x), hn::IsNaN(y)));
    all += lanes - static_cast<std::int64_t>(hn::CountTrue(d, is_finite));
    alike += static_cast<std::int64_t>(hn::CountTrue(d, hn::AndNot(is_finite, is_same)));
    // What follows the row is the next one.
    const auto is_own = hn::FirstN(d, std::min(count - i, lanes));
    const auto store = [&](float* values, lanes_of_float own) HWY_ATTR {
      hn::StoreU(hn::IfThenElse(is_own, hn::IfThenElseZero(is_finite, own), hn::LoadU(d, values + i)), d, values + i);
    };
    store(reference, capped(x, limit));
    store(run, capped(y, limit));
    if (difference != nullptr) store(difference, hn::LoadU(d, difference + i));
  }
  return {alike, all - alike};
}

void add(const float* values, std::int64_t count, float scale, float* sums) {
  const auto inverse = hn::Set(floats(), 1 / scale);
  for (std::int64_t i = 0; i < count; i += lanes) {
    add_to(sums + i, hn::Mul(hn::Abs(load_padded(values, i, count)), inverse));
  }
}

}  // namespace kernelscope::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernelscope::cpu {

bool reads_in_place(dtype type) {
  const bool is_half = type == dtype::bf16 || type == dtype::f16;
  return type == dtype::f32 || (is_half && active_simd() != simd_level::portable);
}

row_extent scan_row(const row_format& format, row_bytes row, row_bytes ahead) {
  static const auto chosen = KS_SIMD(scan);
  return chosen(format, row, ahead);
}

void weigh_rows(const row_format& format, std::span<const scaled_row> rows, column_sums columns, row_error* results) {
  static const auto chosen = KS_SIMD(weigh);
  chosen(format, rows, columns, results);
}

float scale_errors(const row_input& row, float scale, const float* squared_column_scales, float* errors) {
  static const auto chosen = KS_SIMD(errors_of);
  return chosen(row, scale, squared_column_scales, errors);
}

nonfinite_counts clear_nonfinite(float* reference, float* run, float* difference, std::int64_t count, float largest) {
  static const auto chosen = KS_SIMD(clear);
  return chosen(reference, run, difference, count, largest);
}

void add_magnitudes(const float* values, std::int64_t count, float scale, float* sums) {
  static const auto chosen = KS_SIMD(add);
  chosen(values, count, scale, sums);
}

}  // namespace kernelscope::cpu
#endif
