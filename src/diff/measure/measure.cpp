#include "diff/measure/measure.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/parallel.hpp"
#include "diff/measure/quantile.hpp"

namespace kernelscope::diagnose {
namespace {

/// A task of this size is worth a thread.
constexpr std::int64_t chunk_elements = 1 << 22;
/// The bound on the column sums of all chunks together.
constexpr std::int64_t most_column_sums = 1 << 21;
/// The mean square of a normal value over its local scale, and so what one that becomes zero adds to the errors.
constexpr float ordinary_signal_square = 0.25F;
/// A sum that cancels to exactly zero does so in one small element. This many of ordinary size are no accident.
constexpr float least_zeros_in_a_row = 3;

/// What a range of rows adds up to.
struct row_sums {
  explicit row_sums(std::int64_t columns)
      : column_errors(columns + cpu::row_padding), column_squares(column_errors), column_products(column_errors) {}

  measurement counts;
  double error_squares = 0, signal_squares = 0, product_squares = 0, zeroed_squares = 0;
  std::vector<float> column_errors, column_squares, column_products;
  /// One for each row that has anything to compare.
  std::vector<float> levels, gains, evennesses;

  cpu::row_error weigh(row& values, const local_scale& scale) {
    values.values.scale = scale.of_row(values);
    values.values.squared_column_scales = scale.squared_columns();
    return cpu::weigh_row(values.values, {column_errors.data(), column_squares.data(), column_products.data()});
  }
};

void add_run_max(measurement& into, double run_max, std::int64_t count) {
  if (run_max > into.run_max) into.at_run_max = 0;
  if (run_max >= into.run_max) into.at_run_max += count;
  into.run_max = std::max(into.run_max, run_max);
}

void add_extent(measurement& counts, const row& values) {
  const cpu::row_extent& extent = values.extent;
  counts.nonzero += static_cast<std::int64_t>(extent.nonzero);
  counts.reference_max = std::max<double>(counts.reference_max, extent.reference_max);
  counts.reference_bits |= extent.reference_bits;
  counts.run_bits |= extent.run_bits;
  if (extent.run_max < counts.run_max) return;
  const auto is_largest = [&](float value) { return std::abs(value) == extent.run_max; };
  add_run_max(counts, extent.run_max,
              std::count_if(values.values.run, values.values.run + values.values.count, is_largest));
}

void add_errors(row_sums& sums, const cpu::row_error& error, float length, std::int64_t index) {
  measurement& counts = sums.counts;
  const float level = std::sqrt(error.error_squares / length);
  sums.levels.push_back(level);
  sums.gains.push_back(error.signal_squares > 0 ? error.products / std::sqrt(error.signal_squares * length) : 0);
  sums.evennesses.push_back(level > 0 ? error.error_sizes / length / level : 0);
  sums.error_squares += error.error_squares;
  sums.signal_squares += error.signal_squares;
  sums.product_squares += error.product_squares;
  sums.zeroed_squares += error.zeroed_squares;
  const float zeros = error.zeroed_squares / ordinary_signal_square;
  if (zeros >= least_zeros_in_a_row) counts.unwritten += zeros;
  if (counts.nonfinite_errors == 0 && level > counts.levels[worst_row]) counts.worst_row_index = index;
  counts.levels[worst_row] = std::max<double>(counts.levels[worst_row], level);
  counts.levels[peak] = std::max<double>(counts.levels[peak], error.peak);
}

void measure_rows(const operands& pair, const local_scale& scale, std::int64_t begin, std::int64_t end,
                  row_sums& sums) {
  measurement& counts = sums.counts;
  row_reader reader(pair, true);
  for (std::int64_t index = begin; index < end; ++index) {
    row values = reader.read(index);
    if (counts.nonfinite_errors == 0 && values.nonfinite_errors > 0) counts.worst_row_index = index;
    counts.ordinary += values.ordinary;
    counts.both_nonfinite += values.both_nonfinite;
    counts.nonfinite_errors += values.nonfinite_errors;
    if (values.extent.reference_max == 0 && values.extent.run_max == 0) continue;
    // What a mask leaves of a row may be too short to have a level of its own.
    const std::int64_t length = std::max(values.ordinary, std::min(pair.columns, enough_for_statistics));
    add_errors(sums, sums.weigh(values, scale), static_cast<float>(length), index);
    add_extent(counts, values);
  }
}

void merge(measurement& into, const measurement& part) {
  const bool worse = part.nonfinite_errors > 0 || part.levels[worst_row] > into.levels[worst_row];
  if (into.nonfinite_errors == 0 && worse) into.worst_row_index = part.worst_row_index;
  into.ordinary += part.ordinary;
  into.both_nonfinite += part.both_nonfinite;
  into.nonfinite_errors += part.nonfinite_errors;
  into.nonzero += part.nonzero;
  into.unwritten += part.unwritten;
  for (const statistic each : {worst_row, peak}) into.levels[each] = std::max(into.levels[each], part.levels[each]);
  into.reference_max = std::max(into.reference_max, part.reference_max);
  add_run_max(into, part.run_max, part.at_run_max);
  into.reference_bits |= part.reference_bits;
  into.run_bits |= part.run_bits;
}

void merge(row_sums& into, const row_sums& part) {
  merge(into.counts, part.counts);
  into.error_squares += part.error_squares;
  into.signal_squares += part.signal_squares;
  into.product_squares += part.product_squares;
  into.zeroed_squares += part.zeroed_squares;
  for (const auto columns : {&row_sums::column_errors, &row_sums::column_squares, &row_sums::column_products}) {
    std::ranges::transform(into.*columns, part.*columns, (into.*columns).begin(), std::plus());
  }
  for (const auto rows : {&row_sums::levels, &row_sums::gains, &row_sums::evennesses}) {
    (into.*rows).insert((into.*rows).end(), (part.*rows).begin(), (part.*rows).end());
  }
}

void conclude_columns(const row_sums& sums, double columns, measurement& result) {
  double mean_squares = 0;
  float squares = 0, products = 0;
  for (std::size_t column = 0; column < sums.column_errors.size(); ++column) {
    mean_squares += static_cast<double>(sums.column_errors[column]) * sums.column_errors[column];
    squares = std::max(squares, sums.column_squares[column]);
    products = std::max(products, std::abs(sums.column_products[column]));
  }
  const auto rows = static_cast<double>(result.rows);
  result.levels[offset] = std::sqrt(mean_squares / columns) / rows;
  result.levels[worst_column] = std::sqrt(squares / rows);
  result.levels[column_gain] = products / rows / std::sqrt(ordinary_signal_square);
}

measurement conclude(row_sums& sums, const operands& pair) {
  measurement result = sums.counts;
  result.rows = std::ssize(sums.levels);
  result.reference_max /= pair.prescale;
  result.run_max /= pair.prescale;
  if (result.rows == 0) return result;

  const auto elements = static_cast<double>(std::min(result.rows * pair.columns, result.ordinary));
  result.rms = std::sqrt(sums.error_squares / elements);
  result.signal = std::sqrt(sums.signal_squares / elements);
  result.evenness = quantile(sums.evennesses, 0.5);
  result.mean = std::abs(std::accumulate(sums.column_errors.begin(), sums.column_errors.end(), 0.0)) / elements;
  result.best_row = std::ranges::min(sums.levels);
  result.levels[typical_row] = quantile(sums.levels, 0.5);
  result.levels[gain] = std::abs(quantile(sums.gains, 0.5));
  result.levels[zeroed] = std::sqrt(sums.zeroed_squares / elements);
  if (result.rms > 0 && result.signal > 0) {
    result.tilt = sums.product_squares / sums.error_squares / (result.signal * result.signal);
  }
  if (result.rows >= enough_for_statistics) conclude_columns(sums, static_cast<double>(pair.columns), result);
  return result;
}

}  // namespace

measurement measure(const operands& pair) {
  if (pair.size == 0) return {};
  const local_scale scale(pair);
  const std::int64_t most_chunks = std::min(pair.rows, most_column_sums / pair.columns);
  const std::int64_t chunks = std::clamp<std::int64_t>(pair.size / chunk_elements, 1, most_chunks);
  std::vector<row_sums> parts(chunks, row_sums(pair.columns));
  cpu::parallel_for(chunks, [&](std::int64_t chunk) {
    measure_rows(pair, scale, pair.rows * chunk / chunks, pair.rows * (chunk + 1) / chunks, parts[chunk]);
  });
  for (std::int64_t chunk = 1; chunk < chunks; ++chunk) merge(parts[0], parts[chunk]);
  measurement result = conclude(parts[0], pair);
  result.magnitude = scale.typical() / pair.prescale;
  return result;
}

void visit_rough_rows(const operands& pair, double least, const std::function<void(std::int64_t, double)>& visit) {
  const local_scale scale(pair);
  row_sums sums(pair.columns);
  row_reader reader(pair, true);
  for (std::int64_t index = 0; index < pair.rows; ++index) {
    row values = reader.read(index);
    if (sums.weigh(values, scale).peak <= least) continue;
    const cpu::row_input& input = values.values;
    for (std::int64_t i = 0; i < input.count; ++i) {
      const double x = input.reference[i], row_scale = input.scale;
      const double size = std::sqrt(x * x + row_scale * row_scale * input.squared_column_scales[i]);
      visit(index * pair.columns + i, (input.difference != nullptr ? input.difference[i] : input.run[i] - x) / size);
    }
  }
}

}  // namespace kernelscope::diagnose
