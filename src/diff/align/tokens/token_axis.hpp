#pragma once

#include <bitset>

#include "diff/align/tokens/token_table.hpp"
#include "diff/layout/lazy_tensor.hpp"

namespace kernelscope::diagnose::match {

using axis_set = std::bitset<max_rank>;

/// Where a tensor's tokens may lie, going by its shape.
struct token_axes {
  /// The axis of a batch's rows, unless they lie end to end.
  std::optional<int> batch;
  /// The other axes that are as long as the tokens. Empty where there is one token, to a row or in all.
  axis_set tokens;

  /// The tensor with the tokens along the first axis, and no axes of length one after it. It takes the first of
  /// `tokens`.
  lazy_tensor tokens_first(const lazy_tensor& tensor) const;
  /// Whether that moves no element.
  bool are_leading(const dims& shape) const;
};

/// Nothing if the shape has no room for the tokens.
std::optional<token_axes> possible_axes(const dims& shape, const token_list& list);

/// Without the rows that the tensor declares padding.
dims valid_shape(const stored_tensor& tensor);

}  // namespace kernelscope::diagnose::match
