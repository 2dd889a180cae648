#include "diff/measure/measure.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "backend/cpu/parallel.hpp"
#include "diff/measure/quantile.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

/// A task of this size is worth a thread.
constexpr std::int64_t chunk_elements = 1 << 19;
/// Each chunk clears and merges its columns' sums, which costs as much as a few rows.
constexpr std::int64_t least_chunk_rows = 32;
/// The bound on the column sums of all chunks together.
constexpr std::int64_t most_column_sums = 1 << 21;
/// The mean square of a normal value over its local scale, and so what one that becomes zero adds to the errors.
constexpr float ordinary_signal_square = 0.25F;
/// A sum that cancels to exactly zero does so in one small element. This many of ordinary size are no accident.
constexpr float least_zeros_in_a_row = 3;

/// What a range of rows adds up to.
struct row_sums {
  row_sums(std::int64_t rows, std::int64_t columns)
      : stride(round_up(columns + cpu::row_padding, cpu::row_padding)), of_columns(3 * stride) {
    for (std::vector<float>* each : {&levels, &gains, &evennesses}) each->reserve(rows);
  }

  measurement counts;
  double error_squares = 0, signal_squares = 0, product_squares = 0, zeroed_squares = 0;
  /// The three arrays of `cpu::column_sums`, `stride` apart.
  std::int64_t stride;
  cpu::aligned_floats of_columns;
  /// One for each row that has anything to compare.
  std::vector<float> levels, gains, evennesses;

  cpu::column_sums columns(const float* squared_scales = nullptr) {
    return {squared_scales, of_columns.data(), of_columns.data() + stride, of_columns.data() + 2 * stride};
  }
};

void add_run_max(measurement& into, double run_max, std::int64_t count) {
  if (run_max > into.run_max) into.at_run_max = 0;
  if (run_max >= into.run_max) into.at_run_max += count;
  into.run_max = std::max(into.run_max, run_max);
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

/// Measures consecutive rows. Those that can be read in place wait until there are several to weigh at once.
class row_meter {
 public:
  row_meter(const operands& pair, const local_scale& scale, row_sums& sums)
      : pair_(pair), scale_(scale), sums_(sums), reader_(pair, true) {}

  void measure(std::int64_t begin, std::int64_t end) {
    const cpu::row_format as_stored{pair_.reference.type, pair_.run.type, pair_.columns};
    for (std::int64_t index = begin; index < end; ++index) {
      if (const std::optional<stored_row> stored = reader_.read_in_place(index)) {
        add(index, {.extent = stored->extent, .ordinary = pair_.columns}, stored->values, stored->ahead);
        if (waiting_ == cpu::most_rows_at_once) weigh(as_stored);
        continue;
      }
      weigh(as_stored);
      const row decoded = reader_.read(index);
      const cpu::row_bytes floats{decoded.values.reference, decoded.values.run};
      add(index, decoded, floats, floats);
      weigh({.count = decoded.values.count});
    }
    weigh(as_stored);
    count_largest();
  }

 private:
  void add(std::int64_t index, const row& values, cpu::row_bytes bytes, cpu::row_bytes ahead) {
    measurement& counts = sums_.counts;
    if (counts.nonfinite_errors == 0 && values.nonfinite_errors > 0) counts.worst_row_index = index;
    counts.ordinary += values.ordinary;
    counts.both_nonfinite += values.both_nonfinite;
    counts.nonfinite_errors += values.nonfinite_errors;
    if (values.extent.reference_max == 0 && values.extent.run_max == 0) return;
    add_extent(index, values.extent);
    // What a mask leaves of a row may be too short to have a level of its own.
    const std::int64_t length = std::max(values.ordinary, std::min(pair_.columns, enough_for_statistics));
    places_[waiting_] = {index, static_cast<float>(length)};
    const float scale = scale_.of_row(values);
    rows_[waiting_++] = {bytes, ahead, values.values.difference, scale, cpu::is_simple_row(values.extent, scale)};
  }

  void add_extent(std::int64_t index, const cpu::row_extent& extent) {
    measurement& counts = sums_.counts;
    counts.nonzero += static_cast<std::int64_t>(extent.nonzero);
    counts.reference_max = std::max<double>(counts.reference_max, extent.reference_max);
    counts.reference_bits |= extent.reference_bits;
    counts.run_bits |= extent.run_bits;
    if (extent.run_max > counts.run_max) rows_at_max_.clear();
    if (extent.run_max >= counts.run_max) rows_at_max_.push_back(index);
    counts.run_max = std::max<double>(counts.run_max, extent.run_max);
  }

  void weigh(const cpu::row_format& format) {
    if (waiting_ == 0) return;
    cpu::row_error errors[cpu::most_rows_at_once];
    cpu::weigh_rows(format, {rows_, waiting_}, sums_.columns(scale_.squared_columns()), errors);
    for (std::size_t at = 0; at < waiting_; ++at) add_errors(sums_, errors[at], places_[at].length, places_[at].index);
    waiting_ = 0;
  }

  void count_largest() {
    const auto largest = static_cast<float>(sums_.counts.run_max);
    row_reader reader(pair_, false);
    for (const std::int64_t index : rows_at_max_) {
      const cpu::row_input values = reader.read(index).values;
      int count = 0;
      for (std::int64_t i = 0; i < values.count; ++i) count += std::abs(values.run[i]) == largest ? 1 : 0;
      sums_.counts.at_run_max += count;
    }
  }

  struct place {
    std::int64_t index = 0;
    float length = 0;
  };

  const operands& pair_;
  const local_scale& scale_;
  row_sums& sums_;
  row_reader reader_;
  std::size_t waiting_ = 0;
  cpu::scaled_row rows_[cpu::most_rows_at_once];
  place places_[cpu::most_rows_at_once];
  /// The rows that hold the run's largest magnitude so far.
  std::vector<std::int64_t> rows_at_max_;
};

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
  std::ranges::transform(into.of_columns, part.of_columns, into.of_columns.begin(), std::plus());
  for (const auto rows : {&row_sums::levels, &row_sums::gains, &row_sums::evennesses}) {
    (into.*rows).insert((into.*rows).end(), (part.*rows).begin(), (part.*rows).end());
  }
}

void conclude_columns(const cpu::column_sums& sums, std::int64_t columns, measurement& result) {
  double mean_squares = 0;
  float squares = 0, products = 0;
  for (std::int64_t column = 0; column < columns; ++column) {
    mean_squares += static_cast<double>(sums.errors[column]) * sums.errors[column];
    squares = std::max(squares, sums.squares[column]);
    products = std::max(products, std::abs(sums.products[column]));
  }
  const auto rows = static_cast<double>(result.rows);
  result.levels[offset] = std::sqrt(mean_squares / static_cast<double>(columns)) / rows;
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
  const cpu::column_sums columns = sums.columns();
  result.mean = std::abs(std::accumulate(columns.errors, columns.errors + pair.columns, 0.0)) / elements;
  result.best_row = std::ranges::min(sums.levels);
  result.levels[typical_row] = quantile(sums.levels, 0.5);
  result.levels[gain] = std::abs(quantile(sums.gains, 0.5));
  result.levels[zeroed] = std::sqrt(sums.zeroed_squares / elements);
  if (result.rms > 0 && result.signal > 0) {
    result.tilt = sums.product_squares / sums.error_squares / (result.signal * result.signal);
  }
  if (result.rows >= enough_for_statistics) conclude_columns(columns, pair.columns, result);
  return result;
}

}  // namespace

measurement measure(const operands& pair, const element_counter& count_read) {
  if (pair.size == 0) return {};
  const local_scale scale(pair);
  const std::int64_t wanted = std::min(pair.size / chunk_elements, pair.rows / least_chunk_rows);
  const std::int64_t chunks = std::clamp<std::int64_t>(wanted, 1, most_column_sums / pair.columns);
  std::vector<std::optional<row_sums>> parts(chunks);
  cpu::parallel_for(chunks, [&](std::int64_t chunk) {
    const std::int64_t begin = pair.rows * chunk / chunks, end = pair.rows * (chunk + 1) / chunks;
    row_meter(pair, scale, parts[chunk].emplace(end - begin, pair.columns)).measure(begin, end);
    if (count_read) count_read(std::min(end * pair.columns, pair.size) - begin * pair.columns);
  });
  for (std::int64_t chunk = 1; chunk < chunks; ++chunk) merge(*parts[0], *parts[chunk]);
  measurement result = conclude(*parts[0], pair);
  result.magnitude = scale.typical() / pair.prescale;
  return result;
}

}  // namespace kernelscope::diagnose
