#pragma once

namespace kernelscope::diagnose {

/// Every constant of the verdict that was fitted to data. `bench/faults/refit.py` sets them, and shows what each is
/// worth. The others are derived, and say from what.
struct fitted_constants {
  /// How far a typical row's error may rise above the noise of the inputs.
  double typical_limit = 2.6;
  /// And so much further at the first tensor of a role, whose noise is not yet among its inputs'.
  double first_of_role = 1.7;
  /// The most that a role's usual growth of noise widens its limits.
  double most_role_growth = 2.2;
  double least_role_growth = 1;
  double first_spread = 1.3;
  double gross_row = 0.8;
  double unlike_noise_limit = 1.6;
  double most_evenness = 0.91;
  double least_step_row = 0.08;
  double least_repeated_later = 1;
  /// A softmax turns the absolute errors of its scores into relative ones.
  double softmax_growth = 4;
  /// The share of the worst row's noise that attention may spread over all rows.
  double spread_share = 0.12;
  /// An input that is this many times noisier than a tensor has not fed it in full.
  double loudest_input = 4;

  /// How far these may rise above those of the inputs, or above what the tensor's own typical error goes with.
  double row_limit = 5.7;
  double column_limit = 4.2;
  double column_gain_limit = 4.6;
  double peak_limit = 7.4;
  double offset_limit = 2.35;
  /// The gain that noise may show by chance: a share of the typical error, or a multiple of the offset.
  double chance_gain = 0.3;
  double gain_per_offset = 1.3;
  /// How far the error from values that became zero may rise above the noise of the inputs.
  double zeroed_limit = 1.2;

  /// Even noise with more than this tilt comes from rounding partial sums, and may rise only so far.
  double accumulator_tilt = 1.19;
  double accumulator_limit = 1.6;

  /// A step in noise looks like that of quantised operands, or amplified noise, within these bounds.
  double least_step_evenness = 0.6;
  double least_step_tilt = 0.55;
  double most_step_tilt = 1.08;
  double most_step_gain = 0.11;
  double step_gain_per_offset = 0.4;
  double most_step_column_gain = 3;
  /// An operation shows a step again if it adds this share of it in a later layer.
  double least_repeated_share = 0.4;
  /// How much further than the limit the operations before a tensor may go, if the trace does not show them.
  double untraced_growth = 2.5;

  /// The share of choices that noise of 1 changes.
  double choices_per_noise = 8;
  /// How far a row's error may rise above a fault's, and still be inherited.
  double inherited_growth = 6;
};

}  // namespace kernelscope::diagnose
