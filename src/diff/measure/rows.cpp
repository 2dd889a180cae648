#include "diff/measure/rows.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "backend/cpu/decode.hpp"
#include "backend/mask_fill.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr std::int64_t shortest_row = 16;
/// A router's scores keep a row for each token, while there are few enough for short rows to cost little.
constexpr std::int64_t shortest_narrow_row = 4, most_narrow_elements = 1 << 18;
/// Above any vocabulary. It bounds the memory for column sums.
constexpr std::int64_t longest_row = 1 << 19;
constexpr std::int64_t cut_row = 4096;
/// Both sides of a batch fit in the L1 cache.
constexpr std::int64_t batch_elements = 2048;
/// Larger values are cut down to this, so that the sum of a row stays finite.
constexpr double largest_value = 1e32;
/// Enough to meet twice a mask that covers a twentieth of a tensor.
constexpr std::int64_t samples = 64;

/// Any other fill shows as a value that repeats, far below all the rest. Masks may add up to a few times that value.
double find_fill(const std::vector<double>& sample) {
  constexpr double stacked_masks = 4, least_gap = 64;
  double lowest = 0, largest_other = 0;
  for (const double value : sample) lowest = std::isfinite(value) ? std::min(lowest, value) : lowest;
  int repeats = 0, others = 0;
  for (const double value : sample) {
    repeats += std::isfinite(value) && value <= lowest * (1 - 1 / least_gap) ? 1 : 0;
    if (!(value > lowest / stacked_masks)) continue;
    ++others;
    largest_other = std::max(largest_other, std::abs(value));
  }
  // Beside zeros alone, any negative number would be far below the rest.
  const bool is_apart = -lowest >= (largest_other > 0 ? least_gap * largest_other : least_usual_fill);
  return repeats >= 2 && others > 0 && is_apart ? lowest / stacked_masks : -INFINITY;
}

double find_prescale(const std::vector<double>& sample, double fill) {
  double largest = 0;
  for (const double value : sample) {
    if (std::isfinite(value) && value > fill && !is_usual_fill(value)) largest = std::max(largest, std::abs(value));
  }
  const bool comfortable = largest == 0 || (largest > 1e-20 && largest < 1e20);
  return comfortable ? 1 : std::ldexp(1.0, std::clamp(-std::ilogb(largest), -1000, 1000));
}

element_kind classify_unmasked(double reference, double run) {
  if (std::isfinite(reference) && std::isfinite(run)) return element_kind::ordinary;
  const bool same = reference == run || (std::isnan(reference) && std::isnan(run));
  return same ? element_kind::both_nonfinite : element_kind::nonfinite_error;
}

/// The address may lie past the end, which a prefetch allows.
cpu::row_input::upcoming upcoming(const layout& values, std::int64_t flat) {
  const std::uintptr_t step = values.is_contiguous() ? values.bits / 8 : 0;
  return {reinterpret_cast<std::uintptr_t>(values.data) + flat * step, step};
}

float narrowed(double value) { return static_cast<float>(std::clamp(value, -largest_value, largest_value)); }

}  // namespace

std::int64_t row_length(const dims& shape) {
  const std::int64_t width = shape.empty() ? 1 : shape[shape.size() - 1];
  const bool is_narrow = width >= shortest_narrow_row && width < shortest_row && shape.size() <= 3;
  if (is_narrow && element_count(shape) <= most_narrow_elements) return width;
  std::int64_t length = 1;
  for (int axis = shape.size() - 1; axis >= 0 && length < shortest_row; --axis) length *= shape[axis];
  return length > longest_row ? cut_row : std::max<std::int64_t>(length, 1);
}

std::vector<double> sample_values(const layout& values, std::int64_t count) {
  std::vector<double> sample(std::min(count, values.size));
  for (std::int64_t i = 0; i < std::ssize(sample); ++i) {
    // Multiples of the golden ratio spread evenly, and fall into step with no row length.
    const double turns = static_cast<double>(i) * std::numbers::phi, share = turns - std::floor(turns);
    const auto spread = static_cast<std::int64_t>(share * static_cast<double>(values.size));
    sample[i] = decode(values.type, values.code_at(values.size <= count ? i : spread));
  }
  return sample;
}

bool exclusion::holds_any(std::int64_t begin, std::int64_t end) const {
  if (empty()) return false;
  std::int64_t place = unit_of(begin) % std::ssize(units);
  for (std::int64_t left = unit_of(end - 1) - unit_of(begin); left >= 0; --left) {
    if (units[place]) return true;
    if (++place == std::ssize(units)) place = 0;
  }
  return false;
}

operands::operands(const tensor_view& reference_view, const tensor_view& run_view, exclusion left_out)
    : reference(collapse(reference_view)),
      run(collapse(run_view)),
      shape(reference_view.shape()),
      size(reference_view.size()),
      columns(row_length(shape)),
      rows(ceil_div(size, columns)),
      excluded(std::move(left_out)) {
  // An f64 tensor may hold a few values that no float can.
  const std::vector<double> sample = sample_values(reference, reference.type == dtype::f64 ? 16 * samples : samples);
  reference_fill = find_fill(sample);
  run_fill = find_fill(sample_values(run, samples));
  prescale = find_prescale(sample, reference_fill);
}

element_kind operands::classify(double reference_value, double run_value) const {
  const bool masked = (reference_value <= reference_fill || is_usual_fill(reference_value)) &&
                      (run_value <= run_fill || is_usual_fill(run_value));
  return masked ? element_kind::masked : classify_unmasked(reference_value, run_value);
}

element_kind classify_element(double reference, double run) {
  return is_usual_fill(reference) && is_usual_fill(run) ? element_kind::masked : classify_unmasked(reference, run);
}

row_reader::row_reader(const operands& source, bool in_order)
    : source_(source),
      wide_(source.prescale != 1 || !cpu::fits_float(source.reference.type) || !cpu::fits_float(source.run.type)),
      least_fill_(std::min(least_usual_fill, -source.reference_fill) * source.prescale),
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
      // Narrowing would hide what a mask's fill was.
      if (source_.classify(x[i], y[i]) == element_kind::masked) x[i] = y[i] = -INFINITY;
      reference_[done + i] = std::isfinite(x[i]) ? narrowed(x[i] * source_.prescale) : static_cast<float>(x[i]);
      run_[done + i] = std::isfinite(y[i]) ? narrowed(y[i] * source_.prescale) : static_cast<float>(y[i]);
      difference_[done + i] = narrowed((y[i] - x[i]) * source_.prescale);
    }
  }
}

void row_reader::clear_special_elements(std::int64_t first, std::int64_t offset, row& result) {
  for (std::int64_t i = 0; i < result.values.count; ++i) {
    float &x = reference_[offset + i], &y = run_[offset + i];
    element_kind kind = source_.classify(x / source_.prescale, y / source_.prescale);
    if (source_.excluded.holds(first + i)) kind = element_kind::masked;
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
                     result.extent.reference_max < least_fill_ && result.extent.run_max < largest_value;
  if (!plain || source_.excluded.holds_any(first, first + result.values.count)) {
    clear_special_elements(first, offset, result);
    result.extent = cpu::scan_row(result.values.reference, result.values.run, result.values.count);
  }
  const std::int64_t next = first + batch_rows_ * source_.columns;
  result.values.ahead[0] = upcoming(source_.reference, next);
  result.values.ahead[1] = upcoming(source_.run, next);
  return result;
}

}  // namespace kernelscope::diagnose
