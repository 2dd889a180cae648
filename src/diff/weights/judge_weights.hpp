#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diff/weights/measure_weight.hpp"
#include "diff/weights/pair_weights.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose::weights {

/// What is known of how a weight was rounded.
enum class rounding_kind : std::uint8_t {
  plain,     ///< Each value to a dtype, on its own.
  blocks,    ///< With a scale for each block, chosen for the least error.
  weighted,  ///< The same, but columns that matter less may be given up, as with an importance matrix.
};

enum class weight_cause : std::uint8_t {
  none,
  nonfinite,  ///< A NaN or an infinity that the other side lacks.
  error,      ///< More error than rounding gives, in all of it or in a row, a column or an element.
  gain,       ///< The error is small enough, but part of it is a factor on the whole weight.
  row_gain,   ///< The same, of some rows.
};

struct weight_judgement {
  weight_cause wrong = weight_cause::none;
  /// The largest ratio of a statistic to its limit.
  double excess = 0;
  /// The most error that it may have, as a multiple of what rounding should give.
  double limit = 0;
  /// The rows whose gain is beyond its limit.
  std::vector<std::int64_t> scaled_rows{};
};

/// A pure function. Nothing carries over from one weight to the next.
weight_judgement judge_weight(const weight_measurement& measured, rounding_kind rounded);

enum class weight_status : std::uint8_t {
  right,
  wrong,
  noisy,    ///< It and its like in other layers have the noise of a format that nothing states.
  unknown,  ///< It and its like differ, and it is not known what a conversion does to them.
  empty,    ///< It has no elements.
};

/// How a pair's values have been rounded.
struct weight_rounding {
  /// The coarsest is last.
  std::vector<weight_format> formats;
  rounding_kind kind = rounding_kind::plain;
  /// Whether the reference is the coarser side, and so is measured against the run.
  bool reversed = false;
  /// What, beside the files' dtypes, says so: an allowance's name, or null.
  const char* grounds = nullptr;

  weight_measurement measure(const pair_values& values) const;
};

struct judged_weight {
  weight_status is = weight_status::right;
  weight_rounding rounding;
  /// Without its rows.
  weight_measurement measured;
  weight_judgement judged;
  /// The reference's first values, by which a weight that is in the wrong place is recognised.
  std::vector<double> first_values;

  /// As shares of the reference's size.
  double error() const;
  double expected() const;
};

/// One entry for each pair. Adds what it has to say of the declared precisions to `notes`.
std::vector<judged_weight> judge_weights(const paired_weights& paired, const diff_options& options,
                                         std::vector<diff_note>& notes);

/// Weights that do the same job in other layers have the same.
std::string role_of(const weight_pair& pair);

/// Up to a few hundred.
std::vector<double> first_values_of(const tensor_view& values);

}  // namespace kernelscope::diagnose::weights
