#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "kernelscope/scalar.hpp"
#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

/// When two elements match: `|run - reference| <= atol + rtol * |reference|`, or both are the same infinity.
///
/// With neither `rtol` nor `atol`, both follow from the coarser dtype and the size of the reference's values, and the
/// relative L2 error is limited too. With only one, the other is zero.
struct tolerance {
  std::optional<double> rtol{};
  std::optional<double> atol{};
  /// Whether a NaN matches a NaN.
  bool equal_nan = false;
  /// Rounds each step of the test to this float type, to reach the verdict of `torch.isclose` on tensors of that type.
  std::optional<dtype> arithmetic{};

  /// Equal values, across dtypes. NaN equals NaN, and -0 equals 0.
  static tolerance exact() { return {0.0, 0.0, true, std::nullopt}; }
  static tolerance within(double rtol, double atol) { return {rtol, atol, false, std::nullopt}; }
};

/// The element at which one kind of error is largest. If no finite elements differ, `error` is 0 and the rest is unset.
struct worst_element {
  double error = 0;
  dims index;
  scalar reference, run;
};

/// Errors and sums cover the elements that are finite on both sides. Mismatches cover all.
struct comparison {
  dtype reference_type = dtype::f32;
  dtype run_type = dtype::f32;
  dims shape;
  std::int64_t count = 0;
  std::int64_t mismatch_count = 0;
  /// The mismatches that have a NaN or an infinity on either side.
  std::int64_t nonfinite_count = 0;
  /// The mismatches at which the run still holds a buffer's poison fill.
  std::int64_t unwritten_count = 0;
  /// Its `error` is the absolute one. Unset without mismatches.
  worst_element first_mismatch;

  worst_element max_absolute;
  /// Relative to the reference, so infinite where only that is zero.
  worst_element max_relative;
  /// In steps of the coarser dtype, at the reference's value.
  worst_element max_ulp;
  double mse = 0;
  /// |run - reference| / |reference|.
  double relative_l2 = 0;
  /// 1 if both sides are all zeros; 0 if only one is.
  double cosine = 1;

  /// The limits that were applied. `relative_l2_limit` is infinite with explicit tolerances.
  double rtol = 0;
  double atol = 0;
  double relative_l2_limit = 0;

  /// False for tensors with no elements: nothing was checked.
  bool ok() const { return count > 0 && mismatch_count == 0 && relative_l2 <= relative_l2_limit; }
};

/// Compares two tensors of one shape and any dtypes, each on the host or a device. Device memory is read on the stream,
/// and the call waits for the result. Throws if the shapes differ.
comparison compare(const tensor_view& reference, const tensor_view& run, const tolerance& limits, stream on = {});

inline comparison compare(const tensor_view& reference, const tensor_view& run, stream on = {}) {
  return compare(reference, run, tolerance{}, on);
}

/// The verdict, and a line for each measure.
std::string to_string(const comparison& result);

}  // namespace kernelscope
