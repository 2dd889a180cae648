#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "diff/measure/rows.hpp"

namespace kernelscope::diagnose {

/// The size that an element's rounding noise is proportional to: its own, its row's and its column's. Errors are
/// divided by it, so that outlier channels and massive activations neither raise alarms nor hide faults.
class local_scale {
 public:
  /// Reads a sample of the rows.
  explicit local_scale(const operands& pair);

  float of_row(const row& values) const;
  const float* squared_columns() const { return squared_columns_.data(); }
  /// The magnitude of a typical row, after `operands::prescale`.
  float typical() const { return typical_; }

 private:
  float typical_ = 0, least_ = 0;
  std::vector<float> squared_columns_;
};

/// Ways to sum up a tensor's scaled errors. Each is sensitive to another kind of fault.
enum statistic : std::uint8_t {
  bulk,          ///< The median over rows of their root mean square.
  worst_row,     ///< The largest root mean square of a row.
  worst_column,  ///< The largest root mean square of a column.
  peak,          ///< The largest single error.
  gain,          ///< The part of a median row's error that is proportional to the reference.
  offset,        ///< The root mean square of the columns' mean errors.
  statistic_count,
};

using statistics = std::array<double, statistic_count>;

struct measurement {
  statistics levels{};
  double rms = 0;
  /// The root mean square of the rows at the lowest and the highest decile.
  double calm_rows = 0, rough_rows = 0;
  /// The same for the columns at the lowest decile; `calm_rows` if there are too few rows to tell.
  double calm_columns = 0;
  /// How much the errors favour large elements. It is about 1 for the rounding of a result, and less for noise that is
  /// independent of the result, as quantised operands give.
  double tilt = 0;
  /// Whether both sides' rows sum to one, as a softmax's do.
  bool is_distribution = true;
  /// Rows with anything to compare, and their length.
  std::int64_t rows = 0, columns = 0;
  /// The first row with a non-finite error, or else the one with the largest errors.
  std::int64_t worst_row_index = 0;
  std::int64_t ordinary = 0, both_nonfinite = 0, nonfinite_errors = 0;
  /// In the reference.
  std::int64_t nonzero = 0;
  /// Elements that are zero in the run and far from it in the reference.
  std::int64_t zeroed = 0;
  double reference_max = 0, run_max = 0, typical = 0;
  /// How many elements of the run have the magnitude `run_max`.
  std::int64_t at_run_max = 0;
  /// The OR of the values' bits as floats.
  std::uint32_t reference_bits = 0, run_bits = 0;
};

/// One streaming pass, on several threads if the tensor is large. The result does not depend on their number.
measurement measure(const operands& pair);

}  // namespace kernelscope::diagnose
