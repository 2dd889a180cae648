#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "diff/explain/decoded_pair.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// A part of a decoded pair: the elements that lie in a chosen slice of every one of some slicings.
struct box {
  struct side {
    slicing cut;
    std::vector<bool> chosen;
  };
  std::vector<side> sides;

  bool holds(std::int64_t flat) const {
    return std::ranges::all_of(sides, [&](const side& each) { return each.chosen[each.cut.slice_of(flat)]; });
  }
};

/// The smallest box around the marked elements, of which there is at least one. It is a range of flat indices if
/// that is smaller than a box along the axes.
box enclose(const decoded_pair& pair, const std::function<bool(std::int64_t)>& marked);

/// Adds "begin" and "end" along each axis to the evidence.
void add_bounds(const box& part, const decoded_pair& pair, explanation& how);

/// "rows 32..44 of 45". Adds the bounds to the evidence, and the tile size that they suggest to the guesses.
std::string describe(const box& part, const decoded_pair& pair, explanation& how);

}  // namespace kernelscope::diagnose
