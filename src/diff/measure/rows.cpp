#include "diff/measure/rows.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/cpu/decode.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr std::int64_t shortest_row = 16;
/// Above any vocabulary. It bounds the memory for column sums.
constexpr std::int64_t longest_row = 1 << 19;
constexpr std::int64_t cut_row = 4096;
/// Both sides of a batch fit in the L1 cache.
constexpr std::int64_t batch_elements = 2048;
/// -10000, the mildest mask in use, as bf16 rounds it.
constexpr double mildest_mask = -9984;
/// Larger values are cut down to this, so that the sum of a row stays finite.
constexpr double largest_value = 1e32;

bool stands_for_minus_infinity(double value) {
  return value <= -0.99e9 || value == -65504 || value == -65536 || value == -10000;
}

double find_prescale(const layout& values) {
  const std::int64_t samples = values.type == dtype::f64 ? 1021 : 31;
  double largest = 0;
  for (std::int64_t i = 0; i < values.size; i += values.size / samples + 1) {
    const double value = decode(values.type, values.code_at(i));
    if (std::isfinite(value) && !stands_for_minus_infinity(value)) largest = std::max(largest, std::abs(value));
  }
  const bool comfortable = largest == 0 || (largest > 1e-20 && largest < 1e20);
  return comfortable ? 1 : std::ldexp(1.0, std::clamp(-std::ilogb(largest), -1000, 1000));
}

/// The address may lie past the end, which a prefetch allows.
cpu::row_input::upcoming upcoming(const layout& values, std::int64_t flat) {
  const std::uintptr_t step = values.is_contiguous() ? values.bits / 8 : 0;
  return {reinterpret_cast<std::uintptr_t>(values.data) + flat * step, step};
}

float narrowed(double value) { return static_cast<float>(std::clamp(value, -largest_value, largest_value)); }

}  // namespace

std::int64_t row_length(const dims& shape) {
  std::int64_t length = 1;
  for (int axis = shape.size() - 1; axis >= 0 && length < shortest_row; --axis) length *= shape[axis];
  return length > longest_row ? cut_row : std::max<std::int64_t>(length, 1);
}

double exclusion::share() const {
  return empty() ? 0 : static_cast<double>(std::ranges::count(units, true)) / static_cast<double>(units.size());
}

operands::operands(const tensor_view& reference_view, const tensor_view& run_view, exclusion left_out)
    : reference(collapse(reference_view)),
      run(collapse(run_view)),
      shape(reference_view.shape()),
      size(reference_view.size()),
      columns(row_length(shape)),
      rows(ceil_div(size, columns)),
      excluded(std::move(left_out)) {
  if (info(reference.type).exponent_bits >= 8 && size > 0) prescale = find_prescale(reference);
}

element_kind classify_element(double reference, double run) {
  // A large reference value that became -inf is an overflow, so the reference must hold one of the usual masks.
  if (stands_for_minus_infinity(reference) && run <= mildest_mask &&
      (stands_for_minus_infinity(run) || run == mildest_mask)) {
    const bool both_plain_numbers = reference > -1e30 && run > -1e30 && reference < -2e9;
    if (!both_plain_numbers) return element_kind::masked;
  }
  if (std::isfinite(reference) && std::isfinite(run)) return element_kind::ordinary;
  const bool same = reference == run || (std::isnan(reference) && std::isnan(run));
  return same ? element_kind::both_nonfinite : element_kind::nonfinite_error;
}

row_reader::row_reader(const operands& source, bool in_order)
    : source_(source),
      wide_(source.prescale != 1 || !cpu::fits_float(source.reference.type) || !cpu::fits_float(source.run.type)),
      batch_rows_(in_order ? std::clamp<std::int64_t>(source.rows, 1, batch_elements / source.columns + 1) : 1),
      reference_(batch_rows_ * source.columns + cpu::row_padding),
      run_(reference_.size()),
      difference_(wide_ ? reference_.size() : 0) {}

void row_reader::decode_from(std::int64_t index) {
  first_row_ = index;
  decoded_rows_ = std::min(batch_rows_, source_.rows - index);
  const std::int64_t first = index * source_.columns;
  const std::int64_t count = std::min(decoded_rows_ * source_.columns, source_.size - first);
  if (!wide_) {
    cpu::decode(source_.reference, first, count, reference_.data());
    cpu::decode(source_.run, first, count, run_.data());
    return;
  }
  constexpr std::int64_t part = 512;
  double x[part], y[part];
  for (std::int64_t done = 0; done < count; done += part) {
    const std::int64_t length = std::min(part, count - done);
    cpu::decode(source_.reference, first + done, length, x);
    cpu::decode(source_.run, first + done, length, y);
    for (std::int64_t i = 0; i < length; ++i) {
      reference_[done + i] = std::isfinite(x[i]) ? narrowed(x[i] * source_.prescale) : static_cast<float>(x[i]);
      run_[done + i] = std::isfinite(y[i]) ? narrowed(y[i] * source_.prescale) : static_cast<float>(y[i]);
      difference_[done + i] = narrowed((y[i] - x[i]) * source_.prescale);
    }
  }
}

void row_reader::clear_special_elements(std::int64_t first, std::int64_t offset, row& result) {
  for (std::int64_t i = 0; i < result.values.count; ++i) {
    float &x = reference_[offset + i], &y = run_[offset + i];
    const element_kind kind = source_.excluded.holds(first + i) ? element_kind::masked : classify_element(x, y);
    if (kind == element_kind::ordinary) {
      x = narrowed(x);
      y = narrowed(y);
      continue;
    }
    result.both_nonfinite += kind == element_kind::both_nonfinite ? 1 : 0;
    result.nonfinite_errors += kind == element_kind::nonfinite_error ? 1 : 0;
    --result.ordinary;
    x = y = 0;
    if (wide_) difference_[offset + i] = 0;
  }
}

row row_reader::read(std::int64_t index) {
  if (index < first_row_ || index >= first_row_ + decoded_rows_) decode_from(index);
  const std::int64_t first = index * source_.columns, offset = (index - first_row_) * source_.columns;
  row result;
  result.values.reference = reference_.data() + offset;
  result.values.run = run_.data() + offset;
  result.values.difference = wide_ ? difference_.data() + offset : nullptr;
  result.values.count = result.ordinary = std::min(source_.columns, source_.size - first);
  result.extent = cpu::scan_row(result.values.reference, result.values.run, result.values.count);
  const bool plain = std::isfinite(result.extent.reference_sum + result.extent.run_sum) &&
                     result.extent.reference_max < -mildest_mask && result.extent.run_max < largest_value;
  const exclusion& excluded = source_.excluded;
  const std::int64_t last = first + result.values.count - 1;
  if (!plain || (!excluded.empty() && (excluded.holds(first) || excluded.unit_of(first) != excluded.unit_of(last)))) {
    clear_special_elements(first, offset, result);
    result.extent = cpu::scan_row(result.values.reference, result.values.run, result.values.count);
  }
  result.values.run_max = result.extent.run_max;
  const std::int64_t next = first + batch_rows_ * source_.columns;
  result.values.ahead[0] = upcoming(source_.reference, next);
  result.values.ahead[1] = upcoming(source_.run, next);
  return result;
}

}  // namespace kernelscope::diagnose
