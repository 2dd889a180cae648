#pragma once

#include <array>
#include <cstdint>

namespace kernelscope::diagnose {

/// Ways to sum up a tensor's scaled errors. Each is sensitive to another kind of fault.
enum statistic : std::uint8_t {
  typical_row,   ///< The median over rows of their root mean square.
  worst_row,     ///< The largest root mean square of a row.
  worst_column,  ///< The largest root mean square of a column.
  column_gain,   ///< The largest part of a column's error that is proportional to the reference.
  peak,          ///< The largest single error.
  offset,        ///< The root mean square of the columns' mean errors.
  gain,          ///< The median over rows of the part of their error that is proportional to the reference.
  zeroed,        ///< The part of the root mean square that comes from elements which are zero in the run.
  statistic_count,
};

using statistics = std::array<double, statistic_count>;

/// With fewer elements or rows than this, what they have in common may be chance.
inline constexpr std::int64_t enough_for_statistics = 16;

/// All that one pass finds out about a pair.
struct measurement {
  statistics levels{};
  /// The root mean squares of the scaled errors and of the scaled reference.
  double rms = 0, signal = 0;
  /// How much the errors favour large elements: 0.75 for noise that is independent of the result, as that of a sum's
  /// operands is, and about 2 for the rounding of the result itself.
  double tilt = 0;
  /// A median row's mean absolute error over its root mean square: 0.8 for normal errors, and less if a few dominate.
  double evenness = 0;
  /// The size of the mean of all errors.
  double mean = 0;
  /// The least root mean square of a row.
  double best_row = 0;
  /// Rows with anything to compare.
  std::int64_t rows = 0;
  /// The first row with a non-finite error, or else the one with the largest errors.
  std::int64_t worst_row_index = 0;
  std::int64_t ordinary = 0, both_nonfinite = 0, nonfinite_errors = 0;
  /// In the reference.
  std::int64_t nonzero = 0;
  /// About how many elements of ordinary size are zero in the run, in rows that have several such.
  double unwritten = 0;
  /// `magnitude` is that of a typical row of the reference.
  double reference_max = 0, run_max = 0, magnitude = 0;
  /// How many elements of the run have the magnitude `run_max`.
  std::int64_t at_run_max = 0;
  /// The OR of the values' bits as floats.
  std::uint32_t reference_bits = 0, run_bits = 0;
};

}  // namespace kernelscope::diagnose
