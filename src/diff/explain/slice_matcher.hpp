#pragma once

#include <span>

#include "diff/explain/failed_pair.hpp"

namespace kernelscope::diagnose {

/// Finds which wrong slices of the run are like which wrong slices of the reference, by a few elements of each.
class slice_matcher {
 public:
  slice_matcher(const failed_pair& pair, const slicing& cut, const std::vector<moments>& slices);

  /// Whether any of the first few wrong slices has a match. If not, none will. It takes linear time.
  bool finds_any_move() const;

  /// For each slice of the run, the slice of the reference that it is most like; -1 if it is wrong and like none.
  /// Empty if fewer than two have moved. It takes quadratic time.
  indices sources() const;

 private:
  /// The elements at the first place in each of the slices, then those at the next place, and so on.
  std::vector<element> fetch(std::span<const std::int64_t> slices, std::span<const std::int64_t> places) const;
  /// For each of `count` slices that were fetched at all places, the squared distance that a match must stay below.
  std::vector<float> limits_of(const std::vector<element>& fetched, std::size_t count) const;

  const failed_pair& pair_;
  slicing cut_;
  /// The squared error that noise gives an element.
  double allowed_;
  /// `wrong_` is empty if there are too many to match.
  indices places_, wrong_;
};

}  // namespace kernelscope::diagnose
