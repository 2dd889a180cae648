#pragma once

#include <optional>
#include <vector>

#include "diff/verdict/verdict.hpp"
#include "kernelscope/replay.hpp"

namespace kernelscope::diagnose {

/// A step's error beside one model of its noise.
struct step_evidence {
  observation seen;
  expected_noise noise;
};

/// All that is kept of a step.
struct checked_step {
  diff_tensor about;
  step_evidence plain;
  std::optional<step_evidence> with_quantised_inputs;
  /// The elements that have no single right value.
  std::int64_t set_aside = 0;
  /// Set if the step is suspect.
  std::optional<diff_fault> explained;
  /// Whether it is suspect only if its product does not quantise its inputs.
  bool needs_quantised_inputs = false;
  /// Those that the caller found.
  std::vector<explanation> other_faults;
};

/// Measures the step, and explains its error if that is more than its noise allows. With `doubts_quantised_inputs`,
/// that is the plain noise.
checked_step examine_step(const detail::replay_step& step, bool doubts_quantised_inputs, stream on);

}  // namespace kernelscope::diagnose
