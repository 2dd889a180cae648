#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "diff/match/matching.hpp"

namespace kernelscope::diagnose::match {

/// How well open entries suit each other when their values do not agree, by what a fault tends to leave alone: the
/// shape, the size of the values, the layer number and the words of the name. It costs a few nanoseconds a pair.
class guess_score {
 public:
  explicit guess_score(matching& state);

  /// About 1 for a fitting shape alone, and up to 3. Barely above 0 if the shapes cannot be reconciled.
  double of(std::size_t reference, std::size_t run) const;
  /// Of one entry of side `which` with entries of the other as its parts. 0 unless they add up to it.
  double of_parts(std::size_t which, std::size_t whole, const std::size_t* parts, std::size_t count) const;
  /// How much higher the reference numbers its layers.
  std::int64_t layer_offset() const { return layer_offset_; }

  /// Scores from here up need a fitting shape and some other evidence.
  static constexpr double convincing = 1.1;

 private:
  struct traits {
    dims shape;
    /// Of one rank's copy, in one step and in all.
    double size = 0, size_over_steps = 0;
    double ranks = 1;
    double log_magnitude = 0;
    std::uint64_t initials = 0, syllables = 0;
    std::int64_t layer = 0;
    bool has_layer = false;
    bool floating = true;
  };

  static traits describe(matching& state, std::size_t which, std::size_t index);
  static double of_shapes(const traits& reference, const traits& run);
  double beyond_shapes(const traits& reference, const traits& run) const;

  std::array<std::vector<traits>, 2> traits_;
  std::int64_t layer_offset_ = 0;
};

}  // namespace kernelscope::diagnose::match
