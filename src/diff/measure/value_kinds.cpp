#include "diff/measure/value_kinds.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "backend/cpu/decode.hpp"
#include "diff/measure/quantile.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr std::int64_t kind_samples = 48;
/// The fewest neighbours that share a quantisation scale in any format.
constexpr std::int64_t group_length = 16;
using group = std::array<double, group_length>;

/// It stops at the first fraction, which in most tensors is the first element.
bool is_whole(const layout& values) {
  if (!is_floating(values.type)) return true;
  // A narrow float's large values are whole because they are rounded.
  if (values.bits < 32) return false;
  const double exact_below = std::ldexp(1.0, info(values.type).mantissa_bits + 1);
  const auto is_exact = [&](double value) { return std::abs(value) < exact_below && value == std::trunc(value); };
  constexpr std::int64_t batch = 256;
  double decoded[batch];
  for (std::int64_t first = 0; first < values.size; first += batch) {
    const std::int64_t count = std::min(batch, values.size - first);
    cpu::decode(values, first, count, decoded);
    if (!std::all_of(decoded, decoded + count, is_exact)) return false;
  }
  return true;
}

/// The largest unit that makes each of the values one of the format's, if any. The largest is tried as each of them.
std::optional<double> grid_unit(const group& values, dtype format, double roundoff) {
  // Both the value and the largest were rounded. But no more than this share of a step may count as a hit.
  const double tolerance = 2 * roundoff + 1e-6, most_of_a_step = 0.2;
  double largest = 0;
  for (const double value : values) largest = std::max(largest, std::abs(value));
  for (std::uint64_t code = 1; code < std::uint64_t{1} << (info(format).bits - 1); ++code) {
    const double scale = decode(format, code) / largest;
    const auto is_hit = [&](double value) {
      const double scaled = std::abs(value) * scale;
      const double nearest = is_floating(format) ? decode(format, encode(format, scaled)) : std::round(scaled);
      return std::abs(scaled - nearest) <= std::min(tolerance * scaled, is_floating(format) ? scaled : most_of_a_step);
    };
    if (std::isfinite(scale) && std::ranges::all_of(values, is_hit)) return 1 / scale;
  }
  return std::nullopt;
}

/// The median unit of some groups, if all of them lie on a grid of the format.
std::optional<double> quantisation_unit(const layout& values, dtype format, double roundoff) {
  constexpr std::int64_t groups_tried = 8;
  // Fewer lie on any grid.
  constexpr std::size_t fewest_magnitudes = 4;
  std::vector<double> units;
  std::set<double> in_all;
  for (std::int64_t tried = 0; tried < groups_tried; ++tried) {
    group drawn;
    cpu::decode(values, values.size / group_length / groups_tried * tried * group_length, group_length, drawn.data());
    std::set<double> magnitudes;
    for (const double value : drawn) magnitudes.insert(std::isfinite(value) ? std::abs(value) : 0);
    in_all.insert(magnitudes.begin(), magnitudes.end());
    if (magnitudes.size() < fewest_magnitudes) continue;
    const std::optional<double> unit = grid_unit(drawn, format, roundoff);
    if (!unit) return std::nullopt;
    units.push_back(*unit);
  }
  if (2 * std::ssize(units) >= groups_tried) return quantile(units, 0.5);
  // Under one scale for the whole tensor, each group may use too few codes to tell.
  if (in_all.size() < fewest_magnitudes || std::ssize(in_all) > group_length) return std::nullopt;
  group together{};
  std::ranges::copy(in_all, together.begin());
  return grid_unit(together, format, roundoff);
}

}  // namespace

bool holds_integers(const operands& pair) { return is_whole(pair.run) && is_whole(pair.reference); }

bool holds_widened_f32(const layout& values) {
  constexpr double nine_digits = 5.1e-9;
  constexpr int least_evidence = 8;
  if (values.type != dtype::f64 || is_constant(values)) return false;
  int evidence = 0;
  for (const double value : sample_values(values, kind_samples)) {
    if (value == 0 || !std::isfinite(value)) continue;
    if (!(std::abs(decode(dtype::f32, encode(dtype::f32, value)) / value - 1) < nine_digits)) return false;
    ++evidence;
  }
  return evidence >= std::min<std::int64_t>(least_evidence, std::max<std::int64_t>(values.size, 3));
}

bool is_constant(const layout& values) {
  const double first = decode(values.type, values.code_at(0));
  if (first == 0 || values.code_at(values.size - 1) != values.code_at(0)) return false;
  return std::ranges::all_of(sample_values(values, kind_samples), [&](double value) { return value == first; });
}

std::optional<precision> find_grid(const operands& pair, double roundoff, double magnitude) {
  // Values that use few codes lie on several grids, so the formats with the fewest come first.
  constexpr std::pair<dtype, const char*> grids[] = {
      {dtype::i4, "int4"}, {dtype::e2m1, "fp4"}, {dtype::e5m2, "e5m2"}, {dtype::i8, "int8"}, {dtype::e4m3fn, "fp8"}};
  // Rounding to whole units errs by 1 / sqrt(12) of one, and errors are scaled by about twice a row's magnitude.
  constexpr double noise_per_unit = 0.15;
  if (pair.size < group_length * group_length) return std::nullopt;
  for (const auto& [format, name] : grids) {
    const std::optional<double> run = quantisation_unit(pair.run, format, roundoff);
    const std::optional<double> reference = quantisation_unit(pair.reference, format, roundoff);
    if (run.has_value() == reference.has_value()) continue;
    precision found = parse_precision(name);
    // An outlier far away may have set the unit, which leaves these values only a few of the codes.
    const double measured = magnitude > 0 ? noise_per_unit * run.value_or(reference.value_or(0)) / magnitude : 0;
    if (format == dtype::i8) found.noise = std::clamp(measured, found.noise, parse_precision("int4").noise);
    return found;
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose
