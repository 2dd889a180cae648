#include "diff/measure/local_scale.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "backend/cpu/parallel.hpp"
#include "diff/measure/precision.hpp"
#include "diff/measure/quantile.hpp"
#include "diff/measure/samples.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

/// These give a column's magnitude to about a tenth.
constexpr std::int64_t sampled_rows = 48;
/// A row's noise does not shrink with its values below this share of a typical row.
constexpr float least_row_share = 0.7F;
/// Its inverse is finite.
constexpr float least_scale = 1e-37F;
/// A tensor that is this many times smaller than its dtype's normal values has underflowed, and must not pass.
constexpr float most_underflow = 64;

/// Drawing the lots of so many rows is worth a thread.
constexpr std::int64_t rows_per_task = 1 << 13;

/// A hash of the mantissas of a row's first elements. It depends neither on the row's place nor on the scale.
std::uint64_t lottery_number(const operands& pair, std::int64_t index) {
  const layout& values = pair.reference;
  const std::uint64_t mantissa = detail::low_bits(is_floating(values.type) ? info(values.type).mantissa_bits : 8);
  const std::int64_t first = index * pair.columns;
  std::uint64_t hash = 0;
  for (std::int64_t i = first; i < std::min(first + hashed_elements, pair.size); ++i) {
    hash = (hash ^ (values.code_at(i) & mantissa) ^ hash >> 29) * 0x9E3779B97F4A7C15;
  }
  // Rows that start with zeros all draw the last number.
  return hash - 1;
}

/// A row's lottery number, then its place. Rows that start alike are told apart by their place, scrambled so that the
/// first ones are not favoured.
using ticket = std::tuple<std::uint64_t, std::uint64_t, std::int64_t>;

/// The winners are sorted.
void enter(const ticket& drawn, std::vector<ticket>& winners) {
  if (std::ssize(winners) == sampled_rows && drawn > winners.back()) return;
  if (std::ssize(winners) == sampled_rows) winners.pop_back();
  winners.insert(std::ranges::lower_bound(winners, drawn), drawn);
}

std::vector<ticket> draw_lots(const operands& pair, std::int64_t begin, std::int64_t end) {
  // Each row starts in another cache line, and often in another page.
  constexpr std::int64_t rows_ahead = 16;
  const layout& values = pair.reference;
  std::vector<ticket> winners;
  for (std::int64_t index = begin; index < end; ++index) {
    if (index + rows_ahead < end) {
      __builtin_prefetch(values.data + values.offset_of((index + rows_ahead) * pair.columns) * values.bits / 8);
    }
    enter({lottery_number(pair, index), index * 0x9E3779B97F4A7C15, index}, winners);
  }
  return winners;
}

}  // namespace

std::vector<std::int64_t> choose_rows(const operands& pair) {
  std::vector<std::int64_t> chosen(std::min(pair.rows, sampled_rows));
  std::iota(chosen.begin(), chosen.end(), 0);
  if (pair.rows <= sampled_rows) return chosen;

  std::vector<std::vector<ticket>> heats(ceil_div(pair.rows, rows_per_task));
  cpu::parallel_for(std::ssize(heats), [&](std::int64_t task) {
    heats[task] = draw_lots(pair, task * rows_per_task, std::min((task + 1) * rows_per_task, pair.rows));
  });
  std::vector<ticket> winners;
  for (const std::vector<ticket>& heat : heats) {
    for (const ticket& drawn : heat) enter(drawn, winners);
  }
  std::ranges::transform(winners, chosen.begin(), [](const ticket& drawn) { return std::get<2>(drawn); });
  return chosen;
}

local_scale::local_scale(const operands& pair) : squared_columns_(pair.columns + cpu::row_padding) {
  std::vector<float> magnitudes;
  magnitudes.reserve(std::min(pair.rows, sampled_rows));
  float run_magnitude = 0;
  row_reader reader(pair, pair.rows <= sampled_rows);
  for (const std::int64_t index : choose_rows(pair)) {
    const row values = reader.read(index);
    run_magnitude = std::max(run_magnitude, values.extent.run_max);
    if (values.magnitude() < least_scale) continue;
    magnitudes.push_back(values.magnitude());
    cpu::add_magnitudes(values.values.reference, values.values.count, values.magnitude(), squared_columns_.data());
  }
  const float to_scale = magnitudes.empty() ? 0 : row::deviation_per_magnitude / static_cast<float>(magnitudes.size());
  for (float& column : squared_columns_) column = std::max(column * to_scale * column * to_scale, 1.0F);
  typical_ = magnitudes.empty() ? run_magnitude : quantile(magnitudes, 0.5);

  const double normal = std::max(smallest_normal(pair.reference.type), smallest_normal(pair.run.type)) * pair.prescale;
  const auto subnormal_floor = static_cast<float>(std::min<double>(normal, most_underflow * typical_));
  least_ = std::max({least_row_share * typical_, subnormal_floor, least_scale});
}

float local_scale::of_row(const row& values) const {
  const float own = values.magnitude(), larger = std::max(own, least_), ratio = std::min(own, least_) / larger;
  return larger * std::sqrt(1 + ratio * ratio);
}

}  // namespace kernelscope::diagnose
