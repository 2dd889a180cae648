#pragma once

namespace kernelscope::diagnose {

/// Every constant of the verdict that was fitted to data. `bench/faults/refit.py` sets them, and shows what each is
/// worth. The others are derived, and say from what.
struct fitted_constants {
  /// How far a typical row's error may rise above the noise of the inputs.
  double typical_limit = 2.75;
  /// And so much further at the first tensor of a role, whose noise is not yet among its inputs'.
  double first_of_role = 1.56;
  /// The most that this and a role's usual growth of noise widen its limits.
  double most_role_growth = 1.75;
  /// The share of the worst row's noise that attention may spread over all rows.
  double spread_share = 0.223;

  /// How far these may rise above those of the inputs, or above what the tensor's own typical error goes with.
  double row_limit = 5.54;
  double column_gain_limit = 4.34;
  double peak_limit = 4.66;
  /// The share of a format's noise that may be the same down a column. That of a long sum is not.
  double column_share = 0.5;
  /// A channel with large weights is noisy, and this share of its noise may look like a gain.
  double chance_column_gain = 0.7;
  /// How much less even the noise of a role's first tensor may be.
  double first_spread = 1.6;
  /// A row with this error has little left of its values, so the limit on the typical row applies to it.
  double gross_row = 0.6;
  /// The gain that noise may show: a share of the inputs' noise, or a multiple of the offset, or of the inputs' gain.
  double chance_gain = 0.4;
  double gain_per_offset = 1.12;
  double gain_growth = 2.6;
  /// How far the error from values that became zero may rise above the noise of the inputs.
  double zeroed_limit = 1.7;

  /// The evenness and the tilt of noise lie within these. An error that is far outside may rise only so far.
  double least_evenness = 0.519;
  double least_unevenness = 0.07;
  double least_tilt = 0.583;
  double most_tilt = 1.38;
  double unlike_noise_limit = 1.51;
  /// Even noise with more than this tilt comes from rounding partial sums, and may rise only so far.
  double accumulator_tilt = 1.19;
  double accumulator_limit = 1.3;

  /// An error follows the position if its best row is under this share of the typical one. The first share holds below
  /// this evenness, where it follows the channel too. The second holds from this level on, and less of it before.
  double least_fine_row = 0.212;
  double channel_evenness = 0.66;
  double least_coarse_row = 0.36;
  double coarse_noise = 0.028;
  /// Rounded keys spare the first token, which attends only to itself. They give at most this much.
  double most_from_rounded_keys = 0.012;

  /// A step that looks like rounding has at most this gain, as a share of its size or of its offset.
  double most_step_gain = 0.117;
  double step_gain_per_offset = 0.535;
  /// Below this level, a rounded constant may give any gain.
  double most_from_rounded_constant = 0.003;
  /// At most this share of such a step is the same in all elements, and at least this share differs from row to row.
  double most_step_mean = 0.149;
  double least_step_scatter = 0.04;
  /// An operation shows a step again if a later layer has this share of it: after the first layer, and after another.
  double least_repeated_share = 0.566;
  double least_repeated_later = 1.3;
  /// How much further than the limit the operations before a tensor may go, if the trace does not show them.
  double untraced_growth = 1.69;

  /// The share of choices that noise of 1 changes.
  double choices_per_noise = 8;
};

}  // namespace kernelscope::diagnose
