#pragma once

#include <bitset>

#include "diff/match/matching.hpp"

// How well open entries suit each other when their values do not agree, by what a fault tends to leave alone: the
// shape, the size of the values, the layer number and the words of the name. It costs a few nanoseconds a pair.

namespace kernelscope::diagnose::match {

using word_set = std::bitset<256>;

struct traits {
  dims shape;
  /// The elements of one rank's copy over all steps, and the length of its last axis.
  double size = 0, width = 0, ranks = 1;
  double log_magnitude = 0;
  /// A bit for the first letter of each word, and for its first three.
  word_set initials, syllables;
  /// As the reference counts them.
  std::optional<std::int64_t> layer;
  bool floating = true;
};

/// For each entry of a side. Only those of open entries are filled in.
std::vector<traits> traits_of(matching& state, std::size_t which);

/// About 1 for a fitting shape alone, and up to 3. Barely above 0 if the shapes cannot be reconciled.
double guess_score(const traits& reference, const traits& run);
/// 0 unless the `parts`, which are indices into `side`, add up to the whole.
double guess_score(const traits& whole, const std::vector<traits>& side, std::span<const std::size_t> parts);

}  // namespace kernelscope::diagnose::match
