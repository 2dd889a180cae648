#pragma once

// The verdict is a pure function of numbers. docs/method.md explains it.

#include <bitset>
#include <optional>
#include <span>
#include <vector>

#include "diff/measure/observation.hpp"
#include "diff/verdict/fitted.hpp"

namespace kernelscope::diagnose {

/// What widened a tensor's limits. Each holds for that tensor alone: later ones see only the noise that it shows.
enum class allowance : std::uint8_t {
  declared_precision,
  weights_dtype,
  narrow_grid,
  partial_sums,
  baseline,
  first_of_role,
  amplifying_role,
  uneven_input,
  near_tie,
  choice_order,
  sign_flip,
  massive_input,
  activation,
  requantised,
  undecided_step,
  few_rows,
  count,
};

class allowances {
 public:
  void add(allowance one, bool applies = true) { bits_[static_cast<int>(one)] = has(one) || applies; }
  bool has(allowance one) const { return bits_[static_cast<int>(one)]; }

 private:
  std::bitset<static_cast<int>(allowance::count)> bits_;
};

/// The noise that a right operation may add to a tensor.
struct expected_noise {
  /// The typical row's error, and the gain that a rounded constant or a long sum may give.
  double rounding = 0, bias = 0;
  /// Whether the precision is known, so that a step beyond it is a fault.
  bool declared = false;
  /// What a right run shows at this tensor: a baseline's errors, or noise that was measured on the reference.
  std::optional<statistics> measured;
  allowances grounds;
  /// Of a local error, the most that operands in a format which nobody declared could explain.
  double most_undeclared = 0;
};

/// What is known of which tensor feeds which. The order is that of execution.
struct run_graph {
  /// Tensors that do the same job in other layers or steps share a number, from 0.
  std::vector<int> roles;
  /// False if each operation was given right inputs, so that no error is carried on.
  bool accumulates = true;
  /// Whether any difference is a fault.
  bool exact = false;
  /// The earlier tensors that each was computed from, where a trace says. Empty if none does.
  std::vector<std::optional<std::vector<std::int64_t>>> inputs{};
  /// For each, the first tensor from the same trace point, which is itself in the first step. Set with `inputs`.
  std::vector<std::int64_t> first_step{};

  const std::vector<std::int64_t>* inputs_of(std::int64_t position) const {
    return !inputs.empty() && inputs[position] ? &*inputs[position] : nullptr;
  }
};

enum class status : std::uint8_t { ok, fault, inherited, diverged, unchecked };

/// Why a tensor is wrong.
enum class cause : std::uint8_t {
  none,
  misfit,       ///< Its shape, or its spread over ranks.
  nonfinite,    ///< A NaN or an infinity that the other side lacks.
  unequal,      ///< Whole numbers that differ.
  zeros,        ///< Values of ordinary size have become zero.
  plateau,      ///< The largest values are cut off.
  gross,        ///< Too little is left of the reference's values.
  uneven,       ///< The error stands out in a row, a column or an element, or as a gain or an offset.
  accumulator,  ///< A step in noise that grows with the result.
  odd_step,     ///< A step that does not look like rounding.
  large_step,   ///< A step that no format gives.
  lone_step,    ///< A step that the same operation does not show in other layers.
  step,         ///< A step beyond the precision that is known.
};

/// Why a tensor is neither shown to be right nor to be wrong.
enum class doubt : std::uint8_t {
  none,
  step,           ///< A step in noise, as quantised operands would give.
  untraced,       ///< A small step, as operations that the trace does not show would give.
  large_input,    ///< A step after a tensor that is far larger than in other layers.
  few_elements,   ///< A step in so few elements that they may be small by cancellation.
  growth,         ///< Noise that has grown, in small steps, beyond what its format gives.
  hidden_choice,  ///< Other choices, as few as noise would change, by scores that are not traced.
  gap,            ///< Its elements could not be compared.
};

struct judgement {
  status is = status::ok;
  cause wrong = cause::none;
  doubt unsure = doubt::none;
  /// The typical row's error if the tensor only carried on the noise so far, and the most that it may have.
  double expected = 0, limit = 0;
  /// The largest ratio of a statistic to its limit.
  double excess = 0;
  allowances widened;
  /// For `large_input`, that tensor's position.
  std::int64_t source = 0;
};

/// Judges each tensor by the noise of those that may have fed it. All three have one entry for each.
std::vector<judgement> judge(std::span<const observation> seen, std::span<const expected_noise> noise,
                             const run_graph& graph, const fitted_constants& fitted = {});

}  // namespace kernelscope::diagnose
