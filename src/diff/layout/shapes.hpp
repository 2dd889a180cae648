#pragma once

#include "diff/layout/channel_order.hpp"

namespace kernelscope::diagnose::match {

/// One way to bring the run's tensor into the reference's shape: drop padding, then reorder axes, then reshape.
struct shape_fit {
  /// The run's shape, give or take axes of length one, and what is left of it without padding.
  dims padded, kept;
  /// What is kept is viewed as `regrouped` and permuted by `order`. Both are empty if no axes move.
  dims regrouped, order;
  /// A reshape that does more than split and merge axes, such as [4, 6] for [6, 4].
  bool irregular = false;
  /// Undone last. Only a convention of the engine sets it.
  channel_order channels;

  bool pads() const { return padded != kept; }
  bool transposes() const { return !order.empty(); }
  lazy_tensor apply(const lazy_tensor& run, const dims& target) const;
  /// Empty if the shapes are equal.
  std::string describe(const dims& run, const dims& target) const;
};

/// Without axes of length one.
dims squeezed(const dims& shape);

/// Shapes that differ only in axes of length one have one fit. So data that is transposed within the right shape is
/// left as it is, for the verdict to find.
std::vector<shape_fit> shape_fits(const dims& run, const dims& reference);

}  // namespace kernelscope::diagnose::match
