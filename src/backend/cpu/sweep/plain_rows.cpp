#include "backend/cpu/sweep/plain_rows.hpp"

#include <algorithm>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/simd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/sweep/plain_rows.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "backend/cpu/sweep/lanes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernelscope::cpu::HWY_NAMESPACE::sweeps {

// Other targets have no fused multiply-add, so their weights would differ in the last bit. They find no row plain.
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

HWY_INLINE double_lanes lower_doubles(float_lanes lanes) { return hn::PromoteTo(doubles(), hn::LowerHalf(lanes)); }
HWY_INLINE double_lanes upper_doubles(float_lanes lanes) {
  return hn::PromoteTo(doubles(), hn::UpperHalf(hn::Half<floats>(), lanes));
}

/// Consecutive values: where they are stored if vectors can load them from there, and otherwise decoded and padded.
template <int Capacity>
class value_source {
 public:
  value_source(const layout& values, std::int64_t first, int count) {
    const bool can_load = values.type == dtype::f32 || values.type == dtype::bf16 || values.type == dtype::f16;
    if (can_load && values.is_contiguous() && count % lane_count == 0) {
      bytes_ = values.data + first * (values.bits / 8);
      type_ = values.type;
      return;
    }
    decode(values, first, count, decoded_);
    std::fill(decoded_ + count, decoded_ + round_up(count, lane_count), 0.0F);
    bytes_ = reinterpret_cast<const unsigned char*>(decoded_);
  }

  /// What a loop needs, as a value that its stores cannot change.
  struct reader {
    const unsigned char* bytes;
    dtype type;

    HWY_INLINE float_lanes operator()(std::int64_t i) const {
      if (type == dtype::f32)
        return hn::BitCast(floats(), hn::LoadU(hn::Repartition<std::uint8_t, floats>(), bytes + 4 * i));
      const hn::Repartition<std::uint8_t, hn::Rebind<std::uint16_t, floats>> half_bytes;
      const auto codes = hn::LoadU(half_bytes, bytes + 2 * i);
      if (type == dtype::bf16)
        return hn::PromoteTo(floats(), hn::BitCast(hn::Rebind<hwy::bfloat16_t, floats>(), codes));
      return hn::PromoteTo(floats(), hn::BitCast(hn::Rebind<hwy::float16_t, floats>(), codes));
    }
  };

  reader read() const { return {bytes_, type_}; }

 private:
  alignas(64) float decoded_[Capacity];
  const unsigned char* bytes_;
  dtype type_ = dtype::f32;
};

/// It leaves out `yy` and `xy` of the values. A NaN or an infinity shows in `dd`.
void scan_plain(const sweep::weighed_pair& pair, std::int64_t first, int count, sweep::row_sums& row,
                sweep::value_sums& values) {
  const floats d;
  const value_source<plain_loops::scan_length> reference(pair.reference, first, count), run(pair.run, first, count);
  const auto x_at = reference.read(), y_at = run.read();
  const auto zero = hn::Zero(d);
  auto xs = zero, ys = zero, xx = zero, xd = zero, dd = zero, y_bits = zero;
  auto lowest = hn::Set(d, values.run_lowest), highest = hn::Set(d, values.run_highest);
  const int whole = round_down(count, float_count());
  const auto add = [&](float_lanes x, float_lanes y) HWY_ATTR {
    const auto difference = hn::Sub(y, x);
    xs = hn::Add(xs, x);
    ys = hn::Add(ys, y);
    xx = hn::MulAdd(x, x, xx);
    xd = hn::MulAdd(x, difference, xd);
    dd = hn::MulAdd(difference, difference, dd);
    y_bits = hn::Or(y_bits, y);
  };
  for (int i = 0; i < whole; i += float_count()) {
    const auto y = y_at(i);
    add(x_at(i), y);
    lowest = hn::Min(lowest, y);
    highest = hn::Max(highest, y);
  }
  if (whole < count) {
    const auto y = y_at(whole);
    add(x_at(whole), y);
    lowest = hn::IfThenElse(hn::FirstN(d, count - whole), hn::Min(lowest, y), lowest);
    highest = hn::IfThenElse(hn::FirstN(d, count - whole), hn::Max(highest, y), highest);
  }

  // The magnitudes are added in doubles, so that the row gets the very scale that it gets in any other way.
  auto low_magnitudes = hn::Zero(doubles()), high_magnitudes = low_magnitudes;
  auto largest = hn::Set(d, values.reference_largest), x_bits = zero;
  auto zeros = hn::Zero(integers());
  for (int i = 0; i < count; i += float_count()) {
    const auto size = hn::Abs(x_at(i));
    low_magnitudes = hn::Add(low_magnitudes, lower_doubles(size));
    high_magnitudes = hn::Add(high_magnitudes, upper_doubles(size));
    largest = hn::Max(largest, size);
    x_bits = hn::Or(x_bits, size);
    zeros = hn::Sub(zeros, hn::VecFromMask(integers(), hn::Eq(hn::BitCast(integers(), size), hn::Zero(integers()))));
  }
  const int nonzero = round_up(count, float_count()) - hn::GetLane(hn::SumOfLanes(integers(), zeros));
  row = {row.magnitudes + total(hn::Add(low_magnitudes, high_magnitudes)), row.nonzero + nonzero, row.xx + total(xx),
         row.xd + total(xd), row.dd + total(dd)};
  values.x += total(xs);
  values.y += total(ys);
  values.run_lowest = hn::GetLane(hn::MinOfLanes(d, lowest));
  values.run_highest = hn::GetLane(hn::MaxOfLanes(d, highest));
  values.reference_largest = hn::GetLane(hn::MaxOfLanes(d, largest));
  values.reference_bits |= all_bits(x_bits);
  values.run_bits |= all_bits(hn::Abs(y_bits));
}

/// `sweep::weight_of`, step for step.
HWY_INLINE float_lanes weights_of(float_lanes x, float_lanes inverse_scale, float_lanes squared_column) {
  const floats d;
  const auto own = hn::Mul(x, inverse_scale), value = hn::MulAdd(own, own, squared_column);
  const auto half_bits = hn::ShiftRight<1>(hn::BitCast(integers(), value));
  const auto guess = hn::BitCast(d, hn::Sub(hn::Set(integers(), sweep::root_guess_bits), half_bits));
  const auto step = hn::NegMulAdd(hn::Mul(value, guess), guess, hn::Set(d, sweep::root_step_base));
  return hn::Mul(inverse_scale, hn::Mul(hn::Mul(guess, hn::Set(d, sweep::root_step_factor)), step));
}

/// The products that both the rows and the columns need.
struct product_lanes {
  float_lanes ee, xe, xx, we, ww;

  HWY_INLINE void add(float_lanes x, float_lanes e, float_lanes w) {
    ee = hn::MulAdd(e, e, ee);
    xe = hn::MulAdd(x, e, xe);
    xx = hn::MulAdd(x, x, xx);
    we = hn::MulAdd(w, e, we);
    ww = hn::MulAdd(w, w, ww);
  }
  HWY_INLINE float_lanes yy() const { return hn::Add(hn::Add(xx, xe), hn::Add(xe, ee)); }
};

HWY_INLINE product_lanes no_products() {
  const auto zero = hn::Zero(floats());
  return {zero, zero, zero, zero, zero};
}

/// Those past the end are zero. A loop of its own lets the processor overlap more of these long chains of steps.
template <class Reader>
HWY_INLINE void find_weights(Reader x_at, int count, float inverse_scale, const float* squared_columns,
                             float* weights) {
  const floats d;
  const auto inverse = hn::Set(d, inverse_scale);
  const int whole = round_down(count, float_count());
  for (int i = 0; i < whole; i += float_count()) {
    hn::Store(weights_of(x_at(i), inverse, hn::LoadU(d, squared_columns + i)), d, weights + i);
  }
  if (whole == count) return;
  alignas(64) float last_columns[lane_count] = {};
  std::copy(squared_columns + whole, squared_columns + count, last_columns);
  const auto last = weights_of(x_at(whole), inverse, hn::Load(d, last_columns));
  hn::Store(hn::IfThenElseZero(hn::FirstN(d, count - whole), last), d, weights + whole);
}

void weigh_plain_strip(const sweep::weighed_pair& pair, plain_tile& tile, int strip) {
  const floats d;
  const std::int64_t row = tile.rows.begin + strip, first = row * pair.columns + tile.column;
  const int count = tile.count;
  const value_source<strip_length> reference(pair.reference, first, count), run(pair.run, first, count);
  const auto x_at = reference.read(), y_at = run.read();
  find_weights(x_at, count, pair.summaries[row].inverse_scale, pair.squared_columns + tile.column, tile.weights[strip]);
  product_lanes sums = no_products();
  auto worst = hn::Zero(d);
  for (int i = 0; i < count; i += float_count()) {
    const auto x = x_at(i), weight = hn::Load(d, tile.weights[strip] + i);
    const auto weighted_x = hn::Mul(x, weight), error = hn::Mul(hn::Sub(y_at(i), x), weight);
    sums.add(weighted_x, error, weight);
    worst = hn::Max(worst, hn::Abs(error));
    hn::Store(weighted_x, d, tile.x[strip] + i);
    hn::Store(error, d, tile.errors[strip] + i);
  }
  const double ee = total(sums.ee), xe = total(sums.xe), xx = total(sums.xx);
  tile.sums[strip] = {static_cast<double>(count), ee, xe, xx, xx + 2 * xe + ee, total(sums.we), total(sums.ww)};
  tile.badness[strip] = hn::GetLane(hn::MaxOfLanes(d, worst));
}

/// For the columns from `i` on.
HWY_INLINE void add_to_columns(float_lanes sums, int product, int i, column_moments& columns) {
  const auto add = [&](double_lanes half, int column) HWY_ATTR {
    double* const into = columns.products[column / column_moments::group][product] + column % column_moments::group;
    hn::Store(hn::Add(hn::Load(doubles(), into), half), doubles(), into);
  };
  add(lower_doubles(sums), i);
  add(upper_doubles(sums), i + float_count() / 2);
}

void add_plain_columns(const plain_tile& tile, column_moments& columns, strip_peaks peaks) {
  const floats d;
  const integers n;
  const int height = static_cast<int>(tile.rows.end - tile.rows.begin), count = tile.count;
  const auto first_row = hn::Set(n, static_cast<int>(tile.rows.begin - peaks.top));
  for (int i = 0; i < count; i += float_count()) {
    product_lanes sums = no_products();
    auto worst = hn::LoadU(d, peaks.badness + i);
    auto worst_row = hn::LoadU(n, peaks.rows + i), row = first_row;
    for (int strip = 0; strip < height; ++strip, row = hn::Add(row, hn::Set(n, 1))) {
      const auto error = hn::Load(d, tile.errors[strip] + i), size = hn::Abs(error);
      sums.add(hn::Load(d, tile.x[strip] + i), error, hn::Load(d, tile.weights[strip] + i));
      worst_row = hn::IfThenElse(hn::RebindMask(n, hn::Gt(size, worst)), row, worst_row);
      worst = hn::Max(worst, size);
    }
    hn::StoreU(worst, d, peaks.badness + i);
    hn::StoreU(worst_row, n, peaks.rows + i);
    hn::Store(hn::Add(hn::Load(n, columns.counts + i), hn::Set(n, height)), n, columns.counts + i);
    int product = 0;
    for (const float_lanes& each : {sums.ee, sums.xe, sums.xx, sums.yy(), sums.we, sums.ww}) {
      add_to_columns(each, product++, i, columns);
    }
  }
}

constexpr plain_loops loops{scan_plain, weigh_plain_strip, add_plain_columns};
const plain_loops* loops_of_target() { return &loops; }
#else
const plain_loops* loops_of_target() { return nullptr; }
#endif

}  // namespace kernelscope::cpu::HWY_NAMESPACE::sweeps
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernelscope::cpu {
namespace {

/// Floats hold the squares of values, of their differences and of their weights within this factor of 1.
constexpr float moderate = 1e9F;

const plain_loops* chosen_loops() {
  static const plain_loops* const chosen = KS_SIMD(sweeps::loops_of_target)();
  return chosen;
}

/// Whether sums of seven digits leave four for the variance.
bool shows_variance(double sum, double squares, double count) {
  constexpr double least_share = 1e-3;
  return squares - sum * sum / count >= least_share * squares;
}

bool has_moderate_values(const sweep::weighed_pair& pair, const sweep::value_sums& values, float inverse_scale) {
  const float largest = std::max({values.reference_largest, values.run_highest, -values.run_lowest});
  if (values.reference_largest >= -pair.highest_fill) return false;
  return inverse_scale > 1 / moderate && inverse_scale < moderate && largest * std::max(inverse_scale, 1.0F) < moderate;
}

/// Finds the run's products from those of the difference. False if that loses too many digits.
bool complete_products(const sweep::row_sums& row, double count, sweep::value_sums& values) {
  constexpr double least_run_share = 1e-2;
  if (!shows_variance(values.x, row.xx, count)) return false;
  if (values.run_lowest == 0 && values.run_highest == 0) return true;
  values.xy = row.xx + row.xd;
  values.yy = row.xx + 2 * row.xd + row.dd;
  return values.yy >= least_run_share * row.xx && shows_variance(values.y, values.yy, count);
}

}  // namespace

std::optional<float> scan_plain_row(const sweep::weighed_pair& pair, std::int64_t row, sweep::value_sums& values) {
  if (chosen_loops() == nullptr) return std::nullopt;
  if (pair.is_wide || pair.excluded != nullptr || pair.length_of(row) < pair.columns) return std::nullopt;
  sweep::row_sums sums;
  sweep::value_sums own;
  constexpr std::int64_t part = plain_loops::scan_length;
  for (std::int64_t column = 0; column < pair.columns; column += part) {
    chosen_loops()->scan(pair, row * pair.columns + column, static_cast<int>(std::min(part, pair.columns - column)),
                         sums, own);
    if (!std::isfinite(sums.dd)) return std::nullopt;
  }
  const float inverse_scale = sweep::inverse_row_scale(sums.magnitudes, sums.nonzero, pair.least_scale);
  if (!has_moderate_values(pair, own, inverse_scale)) return std::nullopt;
  if (!complete_products(sums, static_cast<double>(pair.columns), own)) return std::nullopt;
  own.add_row(sums, inverse_scale);
  values += own;
  return inverse_scale;
}

void weigh_plain_tile(const sweep::weighed_pair& pair, plain_tile& tile) {
  tile.count = static_cast<int>(std::min<std::int64_t>(strip_length, pair.columns - tile.column));
  for (std::int64_t row = tile.rows.begin; row < tile.rows.end; ++row) {
    prefetch_later_strip(pair, row * pair.columns + tile.column);
    chosen_loops()->weigh(pair, tile, static_cast<int>(row - tile.rows.begin));
  }
}

void add_plain_tile(const plain_tile& tile, column_moments& columns, strip_peaks peaks) {
  chosen_loops()->add(tile, columns, peaks);
}

}  // namespace kernelscope::cpu
#endif
