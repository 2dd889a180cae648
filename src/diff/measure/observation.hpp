#pragma once

#include <cstdint>
#include <optional>

#include "diff/measure/differences.hpp"
#include "diff/measure/precision.hpp"
#include "diff/measure/statistics.hpp"

namespace kernelscope::diagnose {

/// How rounding in an earlier tensor made a part of this one differ by far more than noise.
enum class excuse : std::uint8_t {
  none,
  near_tie,       ///< The two sides chose differently, each by its own scores.
  hidden_choice,  ///< They chose differently, by scores that are not in the trace.
  choice_order,   ///< They made the same choices, and list them in another order.
  sign_flip,      ///< A value near zero has another sign, which switches an element on or off.
  massive_input,  ///< An element is what is left of a far larger one, and has its noise.
  activation,     ///< All elements have only the errors of their inputs, which an activation has shrunk.
};

/// All that the verdict knows of a pair. It is plain numbers.
struct observation {
  enum class kind : std::uint8_t {
    empty,      ///< No elements, or shapes that do not fit.
    floats,     ///< `measured` is set.
    discrete,   ///< Whole numbers on both sides, or any dtypes when equality is asked for. `differing` is set.
    summaries,  ///< Watch mode kept no values. `measured` has the change in the moments and in the extremes.
  };
  /// A fault that aligning found. Wrong values make replicas and sums look wrong too, but they leave shapes alone.
  enum class misfit : std::uint8_t { none, of_values, of_shapes };

  kind is = kind::empty;
  misfit structure = misfit::none;
  measurement measured;
  differences differing;
  /// The coarser dtype, or what the bits show.
  precision format;
  /// A narrow format on whose grid one side's values lie.
  std::optional<precision> grid;
  /// Whether the values are too small for the run's dtype.
  bool underflows = false;
  /// Whether they are integers of eight bits or fewer, as quantisation gives.
  bool holds_codes = false;
  /// Whether the partner is a guess.
  bool guessed = false;
  /// Whether it has elements, and a trace declares all of them to be padding.
  bool all_padding = false;

  excuse excused = excuse::none;
  /// Of floats, the measurement without the part that is excused.
  std::optional<measurement> rest;
  /// Of choices, how many the two sides do not share.
  std::int64_t changed_choices = 0;
  /// Whether other choices have left nothing to compare: in this tensor, or in all from here on.
  bool incomparable = false, other_tokens = false;
  /// Whether its error has a pattern that no operation makes out of an inherited error.
  bool has_own_pattern = false;
};

}  // namespace kernelscope::diagnose
