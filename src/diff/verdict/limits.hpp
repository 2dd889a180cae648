#pragma once

#include "diff/verdict/verdict.hpp"

namespace kernelscope::diagnose {

/// Unrelated values are 0.8 apart. A typical row that is further off than `most_noise` is never called rounding. Up to
/// `gross_error` it is undecided, if the run has formats that can build up so much.
inline constexpr double most_noise = 0.4, gross_error = 0.7;
/// Formats of eight bits or fewer round by more than this.
inline constexpr double coarse_rounding = 0.005;

/// What each statistic reads on normal noise whose typical row is 1.
inline constexpr statistics ordinary_noise = {1, 1.5, 1.5, 0.8, 6, 0.4, 0.3, 0};

/// What the tensors before one say of its noise.
struct input_noise {
  /// The most that each statistic has reached in those that may have fed it.
  statistics levels{};
  /// How much its role usually raises the noise of its inputs.
  double role_growth = 1;
  bool first_of_role = false;
  /// Whether anything so far accounts for much noise: a coarse format, a step or another choice.
  bool coarse = false;
  /// The best row over the typical one, in the tensor just before.
  double best_row_share = 1;
  /// Whether edges say which tensors fed it. Otherwise the levels are the highest of a whole layer.
  bool are_known = false;
};

/// A level over its limit. No error is within even a limit of zero.
inline double ratio(double level, double limit) { return level > 0 ? level / limit : 0; }

/// Whether the error spares a row that the inputs' noise does not, as one that grows with the position does.
bool follows_position(const measurement& measured, const input_noise& inputs, const fitted_constants& fitted);

/// Holds a tensor's errors against their limits. Of the causes, it gives `step` for any rise in the typical row.
judgement assess(const measurement& measured, const expected_noise& own, const input_noise& inputs,
                 const fitted_constants& fitted);

/// The same for summaries.
judgement assess_summary(const measurement& measured, const expected_noise& own, const input_noise& inputs);

/// A mark that rounding never leaves, however much noise there is.
cause hard_check(const observation& seen, double noise);

}  // namespace kernelscope::diagnose
