#include "diff/measure/rows.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <span>
#include <utility>

#include "backend/cpu/decode.hpp"
#include "backend/mask_fill.hpp"
#include "diff/measure/samples.hpp"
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
/// Fetching a later row of more columns would push this one out of the L2 cache. So the row's own next bytes are
/// fetched.
constexpr std::int64_t widest_cached_row = 1 << 15, bytes_ahead_in_wide_row = 4096;
/// Larger values are cut down to this, so that the sum of a row stays finite.
constexpr double largest_value = 1e32;
/// Enough to meet twice a mask that covers a twentieth of a tensor.
constexpr std::int64_t samples = 64;

/// Any other fill shows as a value that repeats, far below all the rest. Masks may add up to a few times that value.
double find_fill(std::span<const double> sample) {
  constexpr double stacked_masks = 4, least_gap = 64;
  double lowest = 0, highest = 0, largest_other = 0;
  for (const double value : sample) {
    lowest = std::min(lowest, value > -INFINITY ? value : 0);
    highest = std::max(highest, value);
  }
  if (-lowest < least_gap * highest) return -INFINITY;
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

double find_prescale(std::span<const double> sample, double fill) {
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

bool has_rows_in_place(const layout& values, std::int64_t columns) {
  const int last = values.rank - 1;
  return cpu::reads_in_place(values.type) && values.strides[last] == 1 &&
         (last == 0 || values.shape[last] % columns == 0);
}

std::int64_t sample_place(std::int64_t index, std::int64_t size) {
  // Multiples of the golden ratio spread evenly, and fall into step with no row length.
  const double turns = static_cast<double>(index) * std::numbers::phi;
  const double share = turns - static_cast<double>(static_cast<std::int64_t>(turns));
  return static_cast<std::int64_t>(share * static_cast<double>(size));
}

/// Fills as much of `room` as the tensor has elements for, and returns that part.
std::span<const double> draw_sample(const layout& values, std::span<double> room) {
  const std::int64_t count = std::min(std::ssize(room), values.size);
  if (count == values.size) {
    cpu::decode(values, 0, count, room.data());
    return room.first(count);
  }
  // Without a branch between them, the loads wait for memory together.
  for (std::int64_t i = 0; i < count; ++i) {
    room[i] = std::bit_cast<double>(values.code_at(sample_place(i, values.size)));
  }
  visit(values.type, [&](auto type) {
    for (double& value : room) value = decode(type, std::bit_cast<std::uint64_t>(value));
  });
  return room;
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
  draw_sample(values, sample);
  return sample;
}

sampled_places places_for_operands(std::int64_t size, dtype reference_type) {
  const auto places = [&](std::int64_t count) {
    std::vector<std::int64_t> flats(std::min(count, size));
    for (std::int64_t i = 0; i < std::ssize(flats); ++i) flats[i] = size <= count ? i : sample_place(i, size);
    return flats;
  };
  return {places(reference_type == dtype::f64 ? 16 * samples : samples), places(samples)};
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
  double room[16 * samples];
  const auto sample = draw_sample(reference, {room, reference.type == dtype::f64 ? std::size(room) : samples});
  reference_fill = find_fill(sample);
  prescale = find_prescale(sample, reference_fill);
  run_fill = find_fill(draw_sample(run, {room, samples}));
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
      in_place_(!wide_ && has_rows_in_place(source.reference, source.columns) &&
                has_rows_in_place(source.run, source.columns)),
      least_fill_(std::min(least_usual_fill, -source.reference_fill) * source.prescale),
      batch_rows_(in_order ? std::clamp<std::int64_t>(source.rows, 1, batch_elements / source.columns + 1) : 1) {}

void row_reader::decode_from(std::int64_t index) {
  if (decoded_.empty()) {
    const std::int64_t length = round_up(batch_rows_ * source_.columns + cpu::row_padding, cpu::row_padding);
    decoded_.resize((wide_ ? 3 : 2) * length);
    reference_ = decoded_.data();
    run_ = reference_ + length;
    difference_ = wide_ ? run_ + length : nullptr;
  }
  first_row_ = index;
  decoded_rows_ = std::min(batch_rows_, source_.rows - index);
  const std::int64_t first = index * source_.columns;
  const std::int64_t count = std::min(decoded_rows_ * source_.columns, source_.size - first);
  if (!wide_) {
    cpu::decode(source_.reference, first, count, reference_);
    cpu::decode(source_.run, first, count, run_);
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

void row_reader::clear(std::int64_t offset, std::int64_t count) {
  for (float* values : {reference_, run_, difference_}) {
    if (values != nullptr) std::fill_n(values + offset, count, 0.0F);
  }
}

std::int64_t row_reader::clear_excluded(std::int64_t first, std::int64_t offset, std::int64_t count) {
  const exclusion& excluded = source_.excluded;
  if (excluded.empty()) return 0;
  std::int64_t cleared = 0, place = excluded.unit_of(first) % std::ssize(excluded.units);
  for (std::int64_t begin = -((excluded.first + first) % excluded.unit_size); begin < count;
       begin += excluded.unit_size) {
    if (excluded.units[place]) {
      const std::int64_t from = std::max<std::int64_t>(begin, 0), to = std::min(begin + excluded.unit_size, count);
      clear(offset + from, to - from);
      cleared += to - from;
    }
    if (++place == std::ssize(excluded.units)) place = 0;
  }
  return cleared;
}

std::int64_t row_reader::clear_masked(std::int64_t offset, std::int64_t count) {
  const float *x = reference_ + offset, *y = run_ + offset;
  std::int64_t cleared = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    if (!(x[i] <= -least_fill_)) continue;
    if (source_.classify(x[i] / source_.prescale, y[i] / source_.prescale) != element_kind::masked) continue;
    // A mask mostly comes in long runs of one value.
    std::int64_t end = i + 1;
    while (end < count && x[end] == x[i] && y[end] == y[i]) ++end;
    clear(offset + i, end - i);
    cleared += end - i;
    i = end - 1;
  }
  return cleared;
}

void row_reader::clear_special_elements(std::int64_t first, std::int64_t offset, row& result) {
  const std::int64_t count = result.values.count;
  result.ordinary -= clear_excluded(first, offset, count);
  if (!(result.extent.reference_max < least_fill_)) result.ordinary -= clear_masked(offset, count);
  const cpu::nonfinite_counts found = cpu::clear_nonfinite(
      reference_ + offset, run_ + offset, wide_ ? difference_ + offset : nullptr, count, narrowed(largest_value));
  result.both_nonfinite = found.alike;
  result.nonfinite_errors = found.unlike;
  result.ordinary -= found.alike + found.unlike;
}

bool row_reader::is_plain(const cpu::row_extent& extent, std::int64_t first, std::int64_t count) const {
  return std::isfinite(extent.reference_sum) && extent.reference_max < least_fill_ && extent.run_max < largest_value &&
         !source_.excluded.holds_any(first, first + count);
}

row row_reader::read(std::int64_t index) {
  if (index < first_row_ || index >= first_row_ + decoded_rows_) decode_from(index);
  const std::int64_t first = index * source_.columns, offset = (index - first_row_) * source_.columns;
  const std::int64_t count = std::min(source_.columns, source_.size - first);
  const cpu::row_bytes decoded{reference_ + offset, run_ + offset};
  row result{.values = {reference_ + offset, run_ + offset, wide_ ? difference_ + offset : nullptr, count},
             .extent = cpu::scan_row({.count = count}, decoded, decoded),
             .ordinary = count};
  if (is_plain(result.extent, first, count)) return result;
  clear_special_elements(first, offset, result);
  result.extent = result.ordinary == 0 ? cpu::row_extent{} : cpu::scan_row({.count = count}, decoded, decoded);
  return result;
}

cpu::row_bytes row_reader::bytes_of(std::int64_t index) const {
  const auto start = [&](const layout& values) {
    return values.data + values.offset_of(index * source_.columns) * (values.bits / 8);
  };
  return {start(source_.reference), start(source_.run)};
}

std::optional<stored_row> row_reader::read_in_place(std::int64_t index) const {
  const std::int64_t first = index * source_.columns;
  if (!in_place_ || first + source_.columns > source_.size) return std::nullopt;
  const std::int64_t later = index + std::max<std::int64_t>(cpu::most_rows_at_once, batch_rows_);
  // The last row may be short.
  const bool is_near_end = later + 1 >= source_.rows;
  stored_row result{bytes_of(index), bytes_of(is_near_end ? index : later)};
  if (source_.columns > widest_cached_row && !is_near_end) {
    const auto further = [](const void* row) { return static_cast<const char*>(row) + bytes_ahead_in_wide_row; };
    result.ahead = {further(result.values.reference), further(result.values.run)};
  }
  result.extent =
      cpu::scan_row({source_.reference.type, source_.run.type, source_.columns}, result.values, result.ahead);
  if (!is_plain(result.extent, first, source_.columns)) return std::nullopt;
  return result;
}

}  // namespace kernelscope::diagnose
