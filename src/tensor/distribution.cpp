#include "tensor/distribution.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <numeric>
#include <span>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/parallel.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope {
namespace {

constexpr std::int64_t task_elements = 1 << 18;
constexpr std::int64_t batch = 2048;
constexpr int histogram_bins = 20;
/// With its labels, a map of this size fits a terminal of 80 columns.
constexpr std::int64_t most_map_rows = 32, most_map_columns = 64;
constexpr dtype narrow_types[] = {dtype::f16, dtype::e4m3fn, dtype::e5m2};

/// Calls `add(slots, first flat index, values)` over the tensor, and joins the threads' slots with `merge`.
template <class Slot, class Add, class Merge>
std::vector<Slot> accumulate(const tensor_view& tensor, std::size_t slot_count, const Add& add, const Merge& merge) {
  const layout source = collapse(tensor);
  std::vector<Slot> result(slot_count);
  std::mutex mutex;
  cpu::parallel_for(ceil_div(source.size, task_elements), [&](std::int64_t task) {
    std::vector<Slot> slots(slot_count);
    double values[batch];
    const std::int64_t end = std::min(source.size, (task + 1) * task_elements);
    for (std::int64_t first = task * task_elements; first < end; first += batch) {
      const std::int64_t count = std::min(batch, end - first);
      cpu::decode(source, first, count, values);
      add(slots, first, std::span<const double>(values, count));
    }
    const std::lock_guard lock(mutex);
    std::ranges::transform(result, slots, result.begin(), merge);
  });
  return result;
}

template <class Add>
std::vector<std::int64_t> count_into(const tensor_view& tensor, std::size_t slot_count, const Add& add) {
  return accumulate<std::int64_t>(tensor, slot_count, add, std::plus<>());
}

double larger_or_nan(double a, double b) { return a > b || std::isnan(a) ? a : b; }

std::int64_t cell_length(std::int64_t length, std::int64_t most_cells) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(ceil_div(length, most_cells))));
}

/// The largest magnitude that rounds to a code no higher than this one.
double last_value_of(dtype type, std::uint64_t code) {
  const double value = decode(type, code), step = code == 0 ? decode(type, 1) : value - decode(type, code - 1);
  const double tie = value + step / 2;
  return encode(type, tie) == code ? tie : std::nextafter(tie, 0.0);
}

/// A bin for each integer.
std::vector<double> unit_edges(double low, double high) {
  std::vector<double> edges(static_cast<std::size_t>(high - low) + 2);
  std::iota(edges.begin(), edges.end(), low);
  return edges;
}

/// Fewer bins where the values are too close together for all.
std::vector<double> even_edges(double low, double high) {
  std::vector<double> edges{low};
  for (int edge = 1; edge < histogram_bins; ++edge) {
    const double at = std::lerp(low, high, static_cast<double>(edge) / histogram_bins);
    if (at > edges.back()) edges.push_back(at);
  }
  edges.push_back(high);
  return edges;
}

class bin_finder {
 public:
  explicit bin_finder(std::span<const double> edges)
      : edges_(edges),
        last_(static_cast<int>(edges.size()) - 2),
        bins_per_half_((last_ + 1) / (edges.back() / 2 - edges.front() / 2)) {}

  /// The guess is only a start: the edges decide.
  int bin_of(double value) const {
    const double guess = (value / 2 - edges_.front() / 2) * bins_per_half_;
    int bin = guess < last_ ? static_cast<int>(guess) : last_;
    while (bin > 0 && value < edges_[bin]) --bin;
    while (bin < last_ && value >= edges_[bin + 1]) ++bin;
    return bin;
  }

 private:
  std::span<const double> edges_;
  int last_;
  /// Halves, since the range of f64 values may itself overflow.
  double bins_per_half_;
};

}  // namespace

histogram histogram_of(const tensor_view& tensor, const summary& totals) {
  constexpr double largest_with_exact_neighbours = 0x1p52;
  histogram result;
  if (totals.finite_count == 0) return result;
  const double low = totals.min, high = totals.max;
  result.by_value =
      !is_floating(totals.type) && high - low < 2 * histogram_bins && std::abs(low) < largest_with_exact_neighbours;
  result.edges = result.by_value ? unit_edges(low, high) : even_edges(low, high);
  const bin_finder bins(result.edges);
  const auto add = [&](std::vector<std::int64_t>& counts, std::int64_t, std::span<const double> values) {
    for (const double value : values) {
      if (std::isfinite(value)) ++counts[bins.bin_of(value)];
    }
  };
  result.counts = count_into(tensor, result.edges.size() - 1, add);
  return result;
}

magnitude_map magnitudes_of(const tensor_view& tensor) {
  magnitude_map map;
  if (tensor.size() == 0) return map;
  map.columns = tensor.rank() == 0 ? 1 : tensor.shape()[tensor.rank() - 1];
  map.rows = tensor.size() / map.columns;
  map.cell_rows = cell_length(map.rows, most_map_rows);
  map.cell_columns = cell_length(map.columns, most_map_columns);
  const std::int64_t across = ceil_div(map.columns, map.cell_columns), down = ceil_div(map.rows, map.cell_rows);
  const auto add = [&](std::vector<double>& cells, std::int64_t flat, std::span<const double> values) {
    while (!values.empty()) {
      const std::int64_t row = flat / map.columns, column = flat % map.columns;
      const std::int64_t run =
          std::min({map.cell_columns - column % map.cell_columns, map.columns - column, std::ssize(values)});
      double& cell = cells[row / map.cell_rows * across + column / map.cell_columns];
      for (const double value : values.first(run)) cell = larger_or_nan(cell, std::abs(value));
      values = values.subspan(run);
      flat += run;
    }
  };
  const std::vector<double> cells = accumulate<double>(tensor, down * across, add, larger_or_nan);
  for (auto row = cells.begin(); row != cells.end(); row += across) map.cells.emplace_back(row, row + across);
  return map;
}

std::vector<headroom> headroom_of(const tensor_view& tensor, const summary& totals) {
  const double peak = totals.finite_count == 0 ? 0 : std::max<double>(-totals.min, totals.max);
  // Every count is a difference between the numbers of magnitudes at or below two of these limits.
  enum limit : std::uint8_t { vanishes, subnormal, fits, vanishes_when_scaled, limits_per_type };
  std::vector<headroom> result;
  std::vector<double> limits;
  for (const dtype type : narrow_types) {
    const std::uint64_t largest = detail::largest_finite_code(info(type));
    const double smallest_normal = decode(type, std::uint64_t{1} << info(type).mantissa_bits);
    result.push_back({type, decode(type, largest) / peak});
    limits.insert(limits.end(), {last_value_of(type, 0), std::nextafter(smallest_normal, 0.0),
                                 last_value_of(type, largest), last_value_of(type, 0) / decode(type, largest) * peak});
  }
  const auto within =
      count_into(tensor, limits.size(), [&](auto& counts, std::int64_t, std::span<const double> values) {
        for (std::size_t i = 0; i < limits.size(); ++i) {
          counts[i] +=
              std::ranges::count_if(values, [limit = limits[i]](double value) { return std::abs(value) <= limit; });
        }
      });
  for (std::size_t i = 0; i < result.size(); ++i) {
    const std::int64_t* below = &within[i * limits_per_type];
    result[i].overflow_count = totals.finite_count - below[fits];
    result[i].vanish_count = below[vanishes] - totals.zero_count;
    result[i].subnormal_count = below[subnormal] - below[vanishes];
    result[i].scaled_vanish_count = below[vanishes_when_scaled] - totals.zero_count;
  }
  return result;
}

}  // namespace kernelscope
