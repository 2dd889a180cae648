#include "diff/weights/measure_weight.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "backend/cpu/decode.hpp"
#include "backend/cpu/parallel.hpp"
#include "diff/measure/precision.hpp"
#include "kernelscope/kernel/integer.hpp"
#include "kernelscope/summarize.hpp"

namespace kernelscope::diagnose::weights {
namespace {

constexpr std::int64_t super_block = 256;
/// Most of ggml's scales are in f16, which has nothing finer.
constexpr double least_scale = 0x1p-24;
/// A converter that computes in f32, as for an exponential, is off by a few steps.
constexpr double steps_of_arithmetic = 8;

// Where the levels are uneven, `steps` is for the widest gap.
// clang-format off
constexpr weight_format formats[] = {
    {"Q8_0", 32, 127},         {"Q5_0", 32, 16},           {"Q5_1", 32, 31, true},
    {"Q4_0", 32, 8},           {"Q4_1", 32, 15, true},     {"Q6_K", 16, 32, false, 128},
    {"Q5_K", 32, 31, true, 63}, {"Q4_K", 32, 15, true, 63}, {"Q3_K", 16, 4, false, 32},
    {"Q2_K", 16, 3, true, 15}, {"IQ4_NL", 32, 6},          {"IQ4_XS", 32, 6, false, 32},
    {"MXFP4", 32, 3},          {"NVFP4", 16, 3},           {"TQ1_0", 256, 1},
    {"TQ2_0", 256, 1},         {"Q1_0", 128, 1},           {"Q2_0", 64, 1},
    {"Q8_1", 32, 127},         {"Q8_K", 256, 127},
    // A grid of points has no one step. These give about the error of ggml's quantisers on trained weights.
    {"IQ3_S", 32, 4, false, 15},   {"IQ3_XXS", 32, 3, false, 15}, {"IQ2_S", 16, 2, false, 15},
    {"IQ2_XS", 16, 2, false, 15},  {"IQ2_XXS", 32, 2, false, 15}, {"IQ1_M", 16, 1.25, false, 7},
    {"IQ1_S", 32, 1.25, false, 7},
    {"int8", weight_format::whole_tensor, 127},
    {"int4", weight_format::whole_row, 7},
    {"fp4", weight_format::whole_row, 3},
    {"fp8", weight_format::whole_tensor, 240 * 0x1p9, false, 1, dtype::e4m3fn},
    {"e5m2", weight_format::whole_tensor, 57344 * 0x1p16, false, 1, dtype::e5m2},
};
// clang-format on

double power_of_two_below(double value) {
  constexpr std::uint64_t exponent_bits = 0x7FFULL << 52;
  return std::bit_cast<double>(std::bit_cast<std::uint64_t>(value) & exponent_bits);
}

/// A code's step, in a row that is `scaled` by an unknown factor or stands as it is.
void add_float_steps(dtype type, bool scaled, std::span<const double> row, std::span<double> squares) {
  const double relative = std::ldexp(info(type).bits >= 32 ? steps_of_arithmetic : 1.0, -info(type).mantissa_bits);
  const double least = scaled ? 0 : smallest_normal(type);
  for (std::size_t at = 0; at < row.size(); ++at) {
    const double step = relative * std::max(scaled ? std::abs(row[at]) : power_of_two_below(row[at]), least);
    squares[at] += step * step;
  }
}

double extent_of(std::span<const double> values, bool has_offset) {
  double least = 0, largest = 0;
  for (const double value : values) {
    least = std::min(least, value);
    largest = std::max(largest, value);
  }
  return has_offset ? largest - least : std::max(largest, -least);
}

constexpr std::int64_t elements_per_task = 1 << 20;
/// Stands in for the squared step of integers and of exact comparisons, so that any difference is very many steps.
constexpr double least_squared_step = 1e-200;
/// The variance of rounding to the nearest step.
constexpr double rounding_variance = 1.0 / 12;

/// Some rows' share of a measurement.
struct partial_measurement {
  weight_measurement sums;
  std::vector<double> column_squares;
};

/// Makes both sides zero where either is not finite, and returns how many of those differ.
std::int64_t clear_nonfinite(std::vector<double>& x, std::vector<double>& y) {
  std::int64_t errors = 0;
  for (std::size_t at = 0; at < x.size(); ++at) {
    if (std::isfinite(x[at] - y[at])) continue;
    if (x[at] != y[at] && !(std::isnan(x[at]) && std::isnan(y[at]))) ++errors;
    x[at] = y[at] = 0;
  }
  return errors;
}

void add_row(const std::vector<double>& x, const std::vector<double>& y, const std::vector<double>& squared_steps,
             partial_measurement& part) {
  error_sums row{.count = static_cast<double>(x.size())};
  double signal = 0, error = 0, rounding = 0, squared_peak = 0;
  for (std::size_t at = 0; at < x.size(); ++at) {
    const double e = y[at] - x[at], weight = 1 / squared_steps[at];
    signal += x[at] * x[at];
    error += e * e;
    rounding += squared_steps[at];
    row.xx += x[at] * x[at] * weight;
    row.xe += x[at] * e * weight;
    row.ee += e * e * weight;
    part.column_squares[at] += e * e * weight;
    squared_peak = std::max(squared_peak, e * e * weight);
  }
  part.sums.signal += signal;
  part.sums.error += error;
  part.sums.rounding += rounding * rounding_variance;
  part.sums.peak = std::max(part.sums.peak, std::sqrt(squared_peak));
  part.sums.rows.push_back(row);
}

weight_measurement merge(const std::vector<partial_measurement>& parts, std::int64_t columns) {
  weight_measurement whole;
  std::vector<double> column_squares(columns);
  for (const auto& [sums, squares] : parts) {
    whole.signal += sums.signal;
    whole.error += sums.error;
    whole.rounding += sums.rounding;
    whole.peak = std::max(whole.peak, sums.peak);
    whole.nonfinite_errors += sums.nonfinite_errors;
    whole.rows.insert(whole.rows.end(), sums.rows.begin(), sums.rows.end());
    std::ranges::transform(column_squares, squares, column_squares.begin(), std::plus());
  }
  for (const error_sums& row : whole.rows) whole.all += row;
  whole.worst_column = std::sqrt(std::ranges::max(column_squares) / static_cast<double>(whole.rows.size()));
  return whole;
}

double largest_magnitude(const tensor_view& values) {
  const summary found = summarize(values);
  return found.finite_count == 0 ? 0 : std::max(std::fabs(found.min), std::fabs(found.max));
}

}  // namespace

void weight_format::add_squared_steps(std::span<const double> row, double largest, std::span<double> squares) const {
  if (floats) add_float_steps(*floats, is_quantised(), row, squares);
  if (!is_quantised()) return;
  if (block < 0 || row.size() % block != 0) {
    const double step = (block == whole_tensor ? largest : extent_of(row, has_offset)) / steps;
    for (double& square : squares) square += step * step;
    return;
  }
  double outer_extent = 0;
  for (std::size_t first = 0; first < row.size(); first += block) {
    if (scale_steps > 1 && first % super_block == 0) {
      outer_extent = extent_of(row.subspan(first, std::min<std::size_t>(super_block, row.size() - first)), has_offset);
    }
    // A scale that is off by its own step moves the largest code by `steps` times that.
    const double scale_error = outer_extent / scale_steps + least_scale * scale_steps * steps;
    const double step = extent_of(row.subspan(first, block), has_offset) / steps;
    for (double& square : squares.subspan(first, block)) square += step * step + scale_error * scale_error / 4;
  }
}

double weight_format::coarseness() const {
  if (floats) return std::ldexp(1.0, -info(*floats).mantissa_bits) / 2;
  // A block's largest value is about two of its typical ones.
  return steps == 0 ? 0 : (has_offset ? 4 : 2) / steps;
}

weight_format plain_format(dtype type) {
  return {.name = info(type).name, .floats = is_floating(type) ? std::optional(type) : std::nullopt};
}

weight_format named_format(std::string_view name) {
  const auto* const found = std::ranges::find(formats, name, &weight_format::name);
  if (found != std::end(formats)) return *found;
  if (name == "tf32") return plain_format(dtype::f16);
  const dtype type = parse_dtype(name);
  if (!is_floating(type) || info(type).bits > 8) return plain_format(type);
  if (info(type).mantissa_bits == 2) return named_format("e5m2");
  return named_format(info(type).mantissa_bits > 2 ? "fp8" : "fp4");
}

weight_measurement measure_weight(const tensor_view& original, const tensor_view& stored,
                                  std::span<const weight_format> formats) {
  if (original.size() == 0) return {};
  const std::int64_t columns = original.rank() == 0 ? 1 : original.shape()[original.rank() - 1];
  const std::int64_t rows = original.size() / columns, rows_per_task = ceil_div(elements_per_task, columns);
  const bool shares_a_scale = std::ranges::count(formats, weight_format::whole_tensor, &weight_format::block) > 0;
  const double largest = shares_a_scale ? largest_magnitude(original) : 0;
  const layout x_source = collapse(original), y_source = collapse(stored);

  std::vector<partial_measurement> parts(ceil_div(rows, rows_per_task));
  cpu::parallel_for(std::ssize(parts), [&](std::int64_t task) {
    partial_measurement& part = parts[task];
    part.column_squares.resize(columns);
    std::vector<double> x(columns), y(columns), squared_steps(columns);
    for (std::int64_t row = task * rows_per_task; row < std::min(rows, (task + 1) * rows_per_task); ++row) {
      cpu::decode(x_source, row * columns, columns, x.data());
      cpu::decode(y_source, row * columns, columns, y.data());
      part.sums.nonfinite_errors += clear_nonfinite(x, y);
      std::ranges::fill(squared_steps, least_squared_step);
      for (const weight_format& format : formats) format.add_squared_steps(x, largest, squared_steps);
      add_row(x, y, squared_steps, part);
    }
  });
  return merge(parts, columns);
}

}  // namespace kernelscope::diagnose::weights
