#pragma once

#include <cstdint>
#include <span>

#include "kernelscope/dtype.hpp"

// The SIMD passes that `diff` makes over each row while it is in the cache.

namespace kernelscope::cpu {

/// Every array with an entry for each column must extend this many floats past the last.
inline constexpr std::int64_t row_padding = 64;
/// The columns' sums are loaded into the L1 cache once for so many rows.
inline constexpr std::size_t most_rows_at_once = 2;

/// Errors are capped here, so that sums of their squares stay finite.
inline constexpr float largest_error = 1e9F;

/// What the rows of a pair have in common.
struct row_format {
  dtype reference = dtype::f32, run = dtype::f32;
  std::int64_t count = 0;
};

/// Whether rows of this dtype need not be decoded first.
bool reads_in_place(dtype type);

/// The elements of one row of each side. They lie side by side, and need not be aligned.
struct row_bytes {
  const void* reference = nullptr;
  const void* run = nullptr;
};

struct row_extent {
  /// The sum of the reference's magnitudes.
  float reference_sum = 0;
  /// The largest magnitudes. A NaN counts as larger than infinity.
  float reference_max = 0, run_max = 0;
  /// Whether the run may hold a zero.
  bool run_has_zero = true;
  /// Elements that are not zero in the reference.
  float nonzero = 0;
  /// The OR of the values' bits, as floats.
  std::uint32_t reference_bits = 0, run_bits = 0;
};

/// Meanwhile it fetches the run's side of the row `ahead`. `weigh_rows` fetches the reference's.
row_extent scan_row(const row_format& format, row_bytes row, row_bytes ahead);

/// A row in floats.
struct row_input {
  const float* reference = nullptr;
  const float* run = nullptr;
  /// `run - reference`, where floats are too narrow to subtract in. Otherwise null.
  const float* difference = nullptr;
  std::int64_t count = 0;
};

/// A row of finite values. An element's size is `hypot(reference, column_scale * scale)`.
struct scaled_row {
  row_bytes values, ahead;
  /// As in `row_input`.
  const float* difference = nullptr;
  float scale = 1;
  bool is_simple = false;
};

/// Whether the run has no zero, and no error needs the cap. Such a row is weighed faster, with the same result.
inline bool is_simple_row(const row_extent& extent, float scale) {
  return !extent.run_has_zero && 2 * (extent.reference_max + extent.run_max) / scale < largest_error;
}

/// With `error` and `signal` being an element's difference and reference value over its size.
struct row_error {
  float error_squares = 0, signal_squares = 0;
  /// The sums of `error * signal`, and of its square.
  float products = 0, product_squares = 0;
  float peak = 0;
  /// The sum of the errors' magnitudes.
  float error_sizes = 0;
  /// The part of `error_squares` from elements that are zero in the run.
  float zeroed_squares = 0;
};

/// For each column, the square of its scale, and the sums of `error`, of its square, and of `error * signal`.
struct column_sums {
  const float* squared_scales = nullptr;
  float* errors = nullptr;
  float* squares = nullptr;
  float* products = nullptr;
};

/// Gives a result for each of up to `most_rows_at_once` rows, and adds them to the columns' sums.
void weigh_rows(const row_format& format, std::span<const scaled_row> rows, column_sums columns, row_error* results);

/// Writes each element's `error`, and returns the largest magnitude. All arrays of the row are padded as the columns'.
float scale_errors(const row_input& row, float scale, const float* squared_column_scales, float* errors);

struct nonfinite_counts {
  /// The same NaN or infinity on both sides, and any other.
  std::int64_t alike = 0, unlike = 0;
};

/// Makes zero of every element that is not finite on some side, and limits the others to `largest`. `difference` may be
/// null. The arrays are padded as the columns'.
nonfinite_counts clear_nonfinite(float* reference, float* run, float* difference, std::int64_t count, float largest);

/// Adds `(|value| / scale)` to each column's entry. The values are padded as the columns.
void add_magnitudes(const float* values, std::int64_t count, float scale, float* sums);

}  // namespace kernelscope::cpu
