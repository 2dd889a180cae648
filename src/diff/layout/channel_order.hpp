#pragma once

#include "diff/layout/lazy_tensor.hpp"

namespace kernelscope::diagnose::match {

/// One permutation within each group of channels, such as the two halves of each head interleaved.
struct channel_order {
  /// Where the run holds each of a group's channels.
  std::vector<std::int64_t> places;
  /// Whether the channels are the rows of a matrix, as in a weight, and not its last axis.
  bool of_rows = false;

  /// Leaves a tensor as it is if its channels make no whole groups.
  lazy_tensor undo(const lazy_tensor& run) const;
};

/// The order that makes two tensors of one shape agree much better than they do, if there is one.
std::optional<channel_order> find_channel_order(const lazy_tensor& reference, const lazy_tensor& run,
                                                open_tensors& files);

}  // namespace kernelscope::diagnose::match
