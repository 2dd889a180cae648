#pragma once

// Sums along the rows and columns of a result, its reference, and samples of the noise that it may have.

#include <cmath>
#include <cstdint>
#include <vector>

#include "backend/mask_fill.hpp"
#include "core/layout.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope {

inline constexpr int most_noise_samples = 4;

/// Tensors of one size, cut into rows. The last row may be short.
struct step_operands {
  layout expected, actual, noise[most_noise_samples];
  int samples = 0;
  std::int64_t rows = 0, columns = 0;
  /// The relative noise of storing the result, and the size below which that noise stops shrinking.
  double rounding = 0, smallest_normal = 0;

  KS_HOST_DEVICE std::int64_t length_of(std::int64_t row) const {
    const std::int64_t left = expected.size - row * columns;
    return left < columns ? left : columns;
  }
};

struct step_element {
  double expected = 0, actual = 0;
  /// The sum over the samples of their squared distance from `expected`.
  double noise_squares = 0;

  KS_HOST_DEVICE static bool is_finite(double value) { return value - value == 0; }
  KS_HOST_DEVICE bool is_masked() const { return is_usual_fill(expected) && is_usual_fill(actual); }
  KS_HOST_DEVICE bool is_set_aside() const { return is_finite(expected) && !is_finite(noise_squares); }
  KS_HOST_DEVICE bool is_ordinary() const { return is_finite(expected + actual + noise_squares) && !is_masked(); }
  /// Of an element that is not finite on one side.
  KS_HOST_DEVICE bool is_alike() const { return expected == actual || (std::isnan(expected) && std::isnan(actual)); }
};

/// What earlier passes found out about a row.
struct step_row {
  /// Errors are divided by `sqrt(expected^2 + scale^2)`.
  double scale = 1;
  /// The factor on its squares in the sums of columns.
  double weight = 1;
};

/// The squares of an ordinary element's values, each over the square of its local scale.
struct scaled_element {
  KS_HOST_DEVICE scaled_element(const step_element& each, const step_row& row, const step_operands& step) {
    const double size = std::fabs(each.expected), difference = each.actual - each.expected;
    const double last_rounding = step.rounding * (size > step.smallest_normal ? size : step.smallest_normal);
    weight = 1 / (size * size + row.scale * row.scale);
    error = difference * difference * weight;
    signal = size * size * weight;
    noise = ((step.samples > 0 ? each.noise_squares / step.samples : 0) + last_rounding * last_rounding) * weight;
  }
  double weight, error, signal, noise;
};

/// Each kind of sums is empty when it is all zeros, adds an element, and merges with another.
struct size_sums {
  double expected, actual, nonzero;

  KS_HOST_DEVICE void add(const step_element& each, const step_row& /*row*/, const step_operands& /*step*/) {
    if (!each.is_ordinary()) return;
    merge({std::fabs(each.expected), std::fabs(each.actual), each.expected != 0 ? 1.0 : 0.0});
  }
  KS_HOST_DEVICE void merge(const size_sums& other) {
    expected += other.expected;
    actual += other.actual;
    nonzero += other.nonzero;
  }
};

struct step_error_sums {
  double ordinary, set_aside, both_nonfinite, nonfinite_errors;
  /// Of the scaled values: the errors, their sizes, and their products with the reference.
  double errors, error_sizes, products;
  double error_squares, signal_squares, noise_squares, product_squares;
  double peak_square, noise_peak_square;

  KS_HOST_DEVICE void add(const step_element& each, const step_row& row, const step_operands& step) {
    if (!each.is_ordinary()) return count_special(each);
    const scaled_element squares(each, row, step);
    const double root = std::sqrt(squares.weight), error = (each.actual - each.expected) * root;
    merge({1, 0, 0, 0, error, std::fabs(error), error * each.expected * root, squares.error, squares.signal,
           squares.noise, squares.error * squares.signal, squares.error, squares.noise});
  }
  KS_HOST_DEVICE void count_special(const step_element& each) {
    if (each.is_masked()) return;
    if (each.is_set_aside()) {
      ++set_aside;
    } else if (each.is_alike()) {
      ++both_nonfinite;
    } else {
      ++nonfinite_errors;
    }
  }
  KS_HOST_DEVICE void merge(const step_error_sums& other) {
    ordinary += other.ordinary;
    set_aside += other.set_aside;
    both_nonfinite += other.both_nonfinite;
    nonfinite_errors += other.nonfinite_errors;
    errors += other.errors;
    error_sizes += other.error_sizes;
    products += other.products;
    error_squares += other.error_squares;
    signal_squares += other.signal_squares;
    noise_squares += other.noise_squares;
    product_squares += other.product_squares;
    peak_square = other.peak_square > peak_square ? other.peak_square : peak_square;
    noise_peak_square = other.noise_peak_square > noise_peak_square ? other.noise_peak_square : noise_peak_square;
  }
};

struct step_column_sums {
  double ordinary, error_squares, noise_squares;

  KS_HOST_DEVICE void add(const step_element& each, const step_row& row, const step_operands& step) {
    if (!each.is_ordinary()) return;
    const scaled_element squares(each, row, step);
    merge({1, squares.error * row.weight, squares.noise * row.weight});
  }
  KS_HOST_DEVICE void merge(const step_column_sums& other) {
    ordinary += other.ordinary;
    error_squares += other.error_squares;
    noise_squares += other.noise_squares;
  }
};

// `rows` has an entry for each row. `sum_rows` gives `size_sums` or `step_error_sums`.

namespace cpu {
template <class Sums>
std::vector<Sums> sum_rows(const step_operands& step, const std::vector<step_row>& rows);
std::vector<step_column_sums> sum_columns(const step_operands& step, const std::vector<step_row>& rows);
}  // namespace cpu

namespace gpu {
/// On the current device. Both wait for the stream.
template <class Sums>
std::vector<Sums> sum_rows(const step_operands& step, const std::vector<step_row>& rows, stream on);
std::vector<step_column_sums> sum_columns(const step_operands& step, const std::vector<step_row>& rows, stream on);
}  // namespace gpu

/// Merges the sums of consecutive ranges of rows, in order.
inline std::vector<step_column_sums> merge_columns(const step_column_sums* parts, std::size_t count,
                                                   std::int64_t columns) {
  std::vector<step_column_sums> totals(columns);
  for (std::size_t first = 0; first < count; first += totals.size()) {
    for (std::size_t column = 0; column < totals.size(); ++column) totals[column].merge(parts[first + column]);
  }
  return totals;
}

}  // namespace kernelscope
