#pragma once

// Rounding can do more than add noise: it can flip a choice or a sign, and a massive value leaves its noise to a small
// one. Telling that from a fault takes the values, so it is done before the verdict, where the errors jump.

#include <optional>
#include <vector>

#include "diff/measure/observe.hpp"
#include "diff/measure/token_set.hpp"

namespace kernelscope::diagnose {

/// Above the steepest slope of ReLU, GELU and SiLU.
inline constexpr float steepest_activation = 1.5F;

/// The part of a tensor that an earlier one accounts for.
struct excused_part {
  excuse cause = excuse::none;
  /// The positions of the tensor, and of the earlier one.
  std::int64_t position = 0, source = 0;
  exclusion elements;

  /// For choices: how many each token makes, and the tokens whose choices differ.
  std::int64_t k = 0;
  token_set tokens;
  std::int64_t changed_choices = 0;
  /// Whether the choice is the next token, so that all later steps of those sequences differ.
  bool chooses_token = false;
};

struct observed_run {
  const std::vector<tensor_pair>& pairs;
  const std::vector<observation>& seen;
  /// The most common length of a last axis, which is that of the model's hidden state.
  std::int64_t model_width;
  /// For each pair, the noise of the tables and weights that its operation uses, as far as the trace says.
  const std::vector<double>& operand_noise;

  std::int64_t width(std::int64_t position) const;
  /// That of the nearest tensor before it that has another width. 0 if there is none.
  std::int64_t input_width(std::int64_t position) const;
};

/// For integers that differ: whether they are choices, and differ as near-ties or another order would make them.
std::optional<excused_part> excuse_choices(const observed_run& run, std::int64_t position);

/// Measures the weights of some choices with each token's in one order, and without the tokens that chose differently.
measurement measure_by_choice(const tensor_pair& weights, const tensor_pair& choices, const excused_part& changed);

/// For choices that are not traced: whether the tokens with an error above `least` are those whose scores flipped.
std::optional<excused_part> excuse_tokens(const observed_run& run, std::int64_t position, double least,
                                          const exclusion& excluded);

/// Whether an earlier tensor has a massive value or a flipped sign in the places of errors above `least`.
std::optional<excused_part> excuse_elements(const observed_run& run, std::int64_t position, double least);

/// Whether the tensor is a smooth function of the one before it, and no element's error is more than that passes on.
bool only_carries_errors(const observed_run& run, std::int64_t position);

/// Adds what these find to the observations, follows other choices to the tensors that they change, and looks for
/// quantisation where the noise steps up. The parts are in order.
std::vector<excused_part> look_closer(const std::vector<tensor_pair>& pairs, std::vector<observation>& seen,
                                      const std::vector<double>& operand_noise, const progress_callback& progress);

}  // namespace kernelscope::diagnose
