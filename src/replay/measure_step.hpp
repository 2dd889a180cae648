#pragma once

#include <span>

#include "diff/measure/statistics.hpp"
#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope::diagnose {

struct step_measurement {
  /// Where a row or a column has more noise than is typical, its error is scaled down by as much. So one level of noise
  /// holds for all.
  measurement error;
  /// `typical_row` and `peak`, of the samples together with the rounding of the result.
  statistics noise{};
  /// The elements that have no single right value.
  std::int64_t set_aside = 0;
};

/// The views are `ready_to_read`, have one shape with elements, and are on one device. `stored` is the dtype that the
/// run rounded its result to.
step_measurement measure_step(const tensor_view& expected, const tensor_view& actual,
                              std::span<const tensor_view> noise, dtype stored, stream on);

}  // namespace kernelscope::diagnose
