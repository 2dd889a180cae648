#include "diff/measure/measure.hpp"

#include <algorithm>
#include <cmath>

#include "backend/cpu/parallel.hpp"
#include "diff/measure/precision.hpp"
#include "diff/measure/quantile.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr std::int64_t sampled_rows = 48;
/// A row's noise does not shrink with its values below this share of a typical row.
constexpr float least_row_share = 0.7F;
/// Its inverse is finite.
constexpr float least_scale = 1e-37F;
/// Columns with fewer rows than this say nothing of their own.
constexpr std::int64_t rows_for_columns = 16;
/// Quantiles are taken over at most this many rows.
constexpr std::int64_t kept_rows = 4096;
constexpr std::int64_t chunk_elements = 1 << 22;
/// The bound on the column sums of all chunks together.
constexpr std::int64_t most_column_sums = 1 << 21;

struct chunk_sums {
  measurement counts;
  double error_squares = 0, signal_squares = 0, product_squares = 0;
  std::vector<float> column_sums, column_squares, row_levels, row_gains;
};

void add_maximum(measurement& into, double run_max, std::int64_t count) {
  if (run_max > into.run_max) into.at_run_max = 0;
  if (run_max >= into.run_max) into.at_run_max += count;
  into.run_max = std::max(into.run_max, run_max);
}

/// A row may be several short ones, merged.
bool sums_to_one(const cpu::row_extent& row, const operands& pair) {
  if (pair.shape.empty() || pair.shape[pair.shape.size() - 1] < 2) return false;
  const std::int64_t merged = pair.columns / pair.shape[pair.shape.size() - 1];
  return row.reference_max <= 1 && std::abs(row.run_sum / row.reference_sum - 1) < 0.015F &&
         std::abs(row.reference_sum / static_cast<float>(merged) - 1) < 0.01F;
}

chunk_sums measure_rows(const operands& pair, const local_scale& scale, std::int64_t begin, std::int64_t end) {
  chunk_sums sums;
  sums.column_sums.resize(pair.columns + cpu::row_padding);
  sums.column_squares.resize(sums.column_sums.size());
  measurement& counts = sums.counts;
  // An odd step, which does not keep landing on the same head or channel.
  const std::int64_t keep_every = pair.rows / kept_rows | 1;
  row_reader reader(pair, true);
  for (std::int64_t index = begin; index < end; ++index) {
    row values = reader.read(index);
    if (counts.nonfinite_errors == 0 && values.nonfinite_errors > 0) counts.worst_row_index = index;
    counts.ordinary += values.ordinary;
    counts.both_nonfinite += values.both_nonfinite;
    counts.nonfinite_errors += values.nonfinite_errors;
    if (values.extent.reference_max == 0 && values.extent.run_max == 0) continue;

    values.values.scale = scale.of_row(values);
    values.values.squared_column_scales = scale.squared_columns();
    const cpu::row_error error = cpu::weigh_row(values.values, sums.column_sums.data(), sums.column_squares.data());
    const auto length = static_cast<float>(std::max(values.ordinary, std::min(pair.columns, rows_for_columns)));
    const float level = std::sqrt(error.error_squares / length);
    if (counts.rows++ % keep_every == 0) {
      sums.row_levels.push_back(level);
      sums.row_gains.push_back(error.signal_squares > 0 ? error.products / std::sqrt(error.signal_squares * length)
                                                        : 0);
    }
    sums.error_squares += error.error_squares;
    sums.signal_squares += error.signal_squares;
    sums.product_squares += error.product_squares;
    if (counts.nonfinite_errors == 0 && level > counts.levels[worst_row]) counts.worst_row_index = index;
    counts.levels[worst_row] = std::max<double>(counts.levels[worst_row], level);
    counts.levels[peak] = std::max<double>(counts.levels[peak], error.peak);
    counts.is_distribution = counts.is_distribution && sums_to_one(values.extent, pair);
    counts.nonzero += static_cast<std::int64_t>(values.extent.nonzero);
    counts.zeroed += static_cast<std::int64_t>(error.zeroed);
    counts.reference_max = std::max<double>(counts.reference_max, values.extent.reference_max);
    add_maximum(counts, values.extent.run_max, static_cast<std::int64_t>(error.at_max));
    counts.reference_bits |= values.extent.reference_bits;
    counts.run_bits |= values.extent.run_bits;
  }
  return sums;
}

void merge(chunk_sums& into, const chunk_sums& part) {
  measurement& counts = into.counts;
  const bool worse = part.counts.nonfinite_errors > 0 || part.counts.levels[worst_row] > counts.levels[worst_row];
  if (counts.nonfinite_errors == 0 && worse) counts.worst_row_index = part.counts.worst_row_index;
  counts.rows += part.counts.rows;
  counts.ordinary += part.counts.ordinary;
  counts.both_nonfinite += part.counts.both_nonfinite;
  counts.nonfinite_errors += part.counts.nonfinite_errors;
  counts.is_distribution = counts.is_distribution && part.counts.is_distribution;
  counts.nonzero += part.counts.nonzero;
  counts.zeroed += part.counts.zeroed;
  for (const statistic each : {worst_row, peak}) {
    counts.levels[each] = std::max(counts.levels[each], part.counts.levels[each]);
  }
  counts.reference_max = std::max(counts.reference_max, part.counts.reference_max);
  add_maximum(counts, part.counts.run_max, part.counts.at_run_max);
  counts.reference_bits |= part.counts.reference_bits;
  counts.run_bits |= part.counts.run_bits;
  into.error_squares += part.error_squares;
  into.signal_squares += part.signal_squares;
  into.product_squares += part.product_squares;
  for (std::size_t column = 0; column < into.column_sums.size(); ++column) {
    into.column_sums[column] += part.column_sums[column];
    into.column_squares[column] += part.column_squares[column];
  }
  into.row_levels.insert(into.row_levels.end(), part.row_levels.begin(), part.row_levels.end());
  into.row_gains.insert(into.row_gains.end(), part.row_gains.begin(), part.row_gains.end());
}

measurement conclude(chunk_sums& sums, const operands& pair) {
  measurement result = sums.counts;
  result.columns = pair.columns;
  result.reference_max /= pair.prescale;
  result.run_max /= pair.prescale;
  result.is_distribution = result.is_distribution && result.rows > 0;
  if (result.rows == 0) return result;
  const auto rows = static_cast<double>(result.rows), columns = static_cast<double>(pair.columns);
  const double elements = std::min(rows * columns, static_cast<double>(result.ordinary));
  result.rms = std::sqrt(sums.error_squares / elements);
  result.levels[bulk] = quantile(sums.row_levels, 0.5);
  result.calm_columns = result.calm_rows = quantile(sums.row_levels, 0.1);
  result.rough_rows = quantile(sums.row_levels, 0.9);
  result.levels[gain] = std::abs(quantile(sums.row_gains, 0.5));
  if (sums.error_squares > 0 && sums.signal_squares > 0) {
    result.tilt = sums.product_squares / sums.error_squares / (sums.signal_squares / elements);
  }
  if (result.rows >= rows_for_columns) {
    double mean_squares = 0;
    for (const double sum : sums.column_sums) mean_squares += sum * sum;
    result.levels[offset] = std::sqrt(mean_squares / columns) / rows;
    result.levels[worst_column] = std::sqrt(*std::ranges::max_element(sums.column_squares) / rows);
    sums.column_squares.resize(pair.columns);
    result.calm_columns = std::sqrt(quantile(sums.column_squares, 0.1) / rows);
  }
  return result;
}

}  // namespace

local_scale::local_scale(const operands& pair) : squared_columns_(pair.columns + cpu::row_padding) {
  const std::int64_t samples = std::min(pair.rows, sampled_rows);
  std::vector<float> magnitudes;
  float run_magnitude = 0;
  row_reader reader(pair, samples == pair.rows);
  for (std::int64_t sample = 0; sample < samples; ++sample) {
    // The remainder keeps the samples off any one period of the rows.
    const std::int64_t step = pair.rows / samples;
    const row values = reader.read(sample * pair.rows / samples + sample * 7 % step);
    run_magnitude = std::max(run_magnitude, values.extent.run_max);
    if (values.magnitude() < least_scale) continue;
    magnitudes.push_back(values.magnitude());
    cpu::add_magnitudes(values.values.reference, values.values.count, values.magnitude(), squared_columns_.data());
  }
  const float to_scale = magnitudes.empty() ? 0 : 1.25F / static_cast<float>(magnitudes.size());
  for (float& column : squared_columns_) column = std::max(column * to_scale * column * to_scale, 1.0F);
  typical_ = magnitudes.empty() ? run_magnitude : quantile(magnitudes, 0.5);
  // Subnormals are coarse, but a tensor that has underflowed as a whole must not pass.
  const double subnormal =
      std::max(smallest_normal(pair.reference.type), smallest_normal(pair.run.type)) * pair.prescale;
  const auto coarse = static_cast<float>(std::min<double>(subnormal, 64 * typical_));
  least_ = std::max({least_row_share * typical_, coarse, least_scale});
}

float local_scale::of_row(const row& values) const {
  const float own = values.magnitude(), larger = std::max(own, least_), ratio = std::min(own, least_) / larger;
  return larger * std::sqrt(1 + ratio * ratio);
}

measurement measure(const operands& pair) {
  if (pair.size == 0) return {};
  const local_scale scale(pair);
  const std::int64_t most_chunks = std::min({pair.rows, most_column_sums / pair.columns, kept_rows});
  const std::int64_t chunks = std::clamp<std::int64_t>(pair.size / chunk_elements, 1, most_chunks);
  std::vector<chunk_sums> parts(chunks);
  cpu::parallel_for(chunks, [&](std::int64_t chunk) {
    parts[chunk] = measure_rows(pair, scale, pair.rows * chunk / chunks, pair.rows * (chunk + 1) / chunks);
  });
  for (std::int64_t chunk = 1; chunk < chunks; ++chunk) merge(parts[0], parts[chunk]);
  measurement result = conclude(parts[0], pair);
  result.typical = scale.typical() / pair.prescale;
  return result;
}

}  // namespace kernelscope::diagnose
