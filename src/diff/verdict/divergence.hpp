#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "diff/measure/near_tie.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// What near-ties have made incomparable so far.
class divergence {
 public:
  divergence(const std::vector<tensor_pair>& pairs, const std::vector<observation>& seen)
      : pairs_(pairs), seen_(seen) {}

  /// Moves on to a tensor, and gives the elements to leave out of it. Empty if nothing of it can be compared.
  std::optional<exclusion> advance(std::int64_t position);
  /// Whether tokens have taken other experts, so that their errors may leak into other tokens.
  bool rerouted() const { return router_.has_value(); }
  /// Whether earlier flips account for a tensor that is wrong although nothing could be left out of it.
  bool excuses(std::int64_t position);
  /// Looks for a new flip that accounts for the tokens whose error is above `limit`, and sets those aside.
  std::optional<diff_note> follow(std::int64_t position, double limit);

 private:
  const std::vector<tensor_pair>& pairs_;
  const std::vector<observation>& seen_;
  /// Another expert affects a token in this step. Another token affects its sequence for ever.
  set_aside tokens_, sequences_;
  bool all_sequences_ = false;
  std::optional<std::int64_t> router_;
  /// Between a router and its block's output, tensors are laid out by expert and not by token.
  bool among_experts_ = false;
  /// Where the step began that follows one with rerouted tokens.
  std::optional<std::int64_t> step_start_;
};

}  // namespace kernelscope::diagnose
