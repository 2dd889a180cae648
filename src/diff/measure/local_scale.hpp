#pragma once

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
  cpu::aligned_floats squared_columns_;
};

}  // namespace kernelscope::diagnose
