#pragma once

#include <optional>
#include <tuple>

#include "backend/sweep/sweeper.hpp"
#include "diff/explain/failed_pair.hpp"

// The sweeps that a pattern can ask for. They run where the tensors are. The terms are in backend/sweep/terms.hpp.

namespace kernelscope::diagnose {

using sweep::mark;
using sweep::selection;

inline mark errors_above(double level, mark::content run = mark::anything) { return {static_cast<float>(level), run}; }

/// For elements that have been fetched. `term_of` gives the totals of one.
auto sum_over(const std::vector<element>& elements, const auto& term_of) {
  auto sum = decltype(term_of(element{}))::none();
  for (const element& each : elements) sum += term_of(each);
  return sum;
}

/// The total over the tensor, if `fits` holds for it. A hypothesis that the probes' total refutes costs no sweep.
template <class Term>
std::optional<typename Term::result> confirm(const failed_pair& pair, const Term& term,
                                             const typename Term::result& of_probes, const auto& fits,
                                             const selection& among = {}) {
  if (!fits(of_probes)) return std::nullopt;
  const typename Term::result sums = pair.sweeper->total(term, among);
  return fits(sums) ? std::optional(sums) : std::nullopt;
}

/// Where some elements lie.
struct extent {
  std::int64_t count = 0;
  /// How many are in each slice of each of the pair's cuts.
  std::vector<indices> slices;
  /// Flat indices.
  std::int64_t first = 0, last = 0;
  /// The smallest box around them, and its size. It is a flat range if that is the smaller.
  box around;
  std::int64_t volume = 0;
  /// Along each axis.
  indices begin, end;
};

extent locate(const failed_pair& pair, const mark& wanted, selection among = {});

/// Of all the elements that lie in any of some boxes. It may lack the slices of a cut that spans axes.
extent extent_of(const failed_pair& pair, const std::vector<box>& parts);

/// Only the count, the first and the last.
sweep::marked find_ends(const failed_pair& pair, const mark& wanted, selection among);

/// The counts for the slices of one cut.
indices count_in_slices(const failed_pair& pair, const mark& wanted, const slicing& cut, selection among);

}  // namespace kernelscope::diagnose
