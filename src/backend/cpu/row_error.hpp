#pragma once

#include <cstdint>

// The two SIMD passes that `diff` makes over each row while it is in the cache.

namespace kernelscope::cpu {

/// Every array given to these functions must extend this many floats past its last element.
inline constexpr std::int64_t row_padding = 64;

struct row_extent {
  /// Sums of magnitudes. A NaN or an infinity in the row shows here.
  float reference_sum = 0, run_sum = 0;
  float reference_max = 0, run_max = 0;
  /// Elements that are not zero in the reference.
  float nonzero = 0;
  /// The OR of the values' bits.
  std::uint32_t reference_bits = 0, run_bits = 0;
};

row_extent scan_row(const float* reference, const float* run, std::int64_t count);

struct row_input {
  const float* reference = nullptr;
  const float* run = nullptr;
  /// `run - reference`, where floats are too narrow to subtract in. Otherwise null.
  const float* difference = nullptr;
  std::int64_t count = 0;
  /// An element's size is `hypot(reference, column_scale * scale)`.
  float scale = 1;
  const float* squared_column_scales = nullptr;

  /// Memory that is decoded next, and is fetched while this row is weighed: an address and bytes for each element.
  struct upcoming {
    std::uintptr_t address = 0, step = 0;
  };
  upcoming ahead[2];
};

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

/// For each column, the sums of `error`, of its square, and of `error * signal`.
struct column_sums {
  float* errors = nullptr;
  float* squares = nullptr;
  float* products = nullptr;
};

/// Also adds the row to the columns' sums.
row_error weigh_row(const row_input& row, column_sums columns);

/// Adds `(|value| / scale)` to each column's entry.
void add_magnitudes(const float* values, std::int64_t count, float scale, float* sums);

}  // namespace kernelscope::cpu
