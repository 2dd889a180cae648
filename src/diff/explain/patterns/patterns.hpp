#pragma once

#include "core/text.hpp"
#include "diff/explain/sweep.hpp"
#include "diff/explain/wording.hpp"

// A pattern is a file here, a declaration below, and a row in the list in diff/explain/explain.cpp. Whatever it puts in
// `measured` or `evidence` must hold for the whole tensor, or say that it is of a sample.

namespace kernelscope::diagnose::patterns {

/// Gives an explanation if its pattern fits.
using test = std::optional<explanation>(const failed_pair& pair);
test poisoned, nonfinite, flushed, unwritten, clamped, axes_reordered, shifted, slices_permuted, sparse, fitted, region,
    truncated;

/// What is left when no other fits.
explanation diffuse(const failed_pair& pair);

/// Adds to an explanation, if it finds what it looks for.
using clue = void(const failed_pair& pair, explanation& how);
clue note_choices, note_dependence, note_rotation, note_copy, note_reinterpretation, note_underflow;

/// A gain or an offset for each of some groups of elements, by least squares.
struct group_fit {
  bool is_gain = true;
  /// The groups are the slices of a cut, or blocks of these rows and columns, or else the whole tensor is one.
  std::optional<slicing> cut;
  std::int64_t rows = 0, columns = 0, groups = 1;
  /// Of the gains or the offsets.
  double lowest = HUGE_VAL, highest = -HUGE_VAL;
  /// The groups whose gain or offset stands out of the residual.
  std::vector<std::int64_t> off;
  double residual = 0;
};

/// The coarsest groups whose gains or offsets explain the error, unless finer ones explain it much better.
std::optional<group_fit> fit_groups(const failed_pair& pair);

struct fitting_move {
  /// In the list of moves.
  std::size_t index;
  /// The error that it leaves.
  double residual;
};

/// The first of some moves that turns the reference into the run.
std::optional<fitting_move> first_fitting_move(const failed_pair& pair, const std::vector<sweep::element_move>& moves);

}  // namespace kernelscope::diagnose::patterns
