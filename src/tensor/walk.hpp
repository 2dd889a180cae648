#pragma once

#include <cstdint>

#include "core/layout.hpp"

namespace kernelscope {

/// The order in which a reduction visits a tensor: that of its memory, so that a transposed view costs nothing extra.
class walk {
 public:
  explicit walk(const tensor_view& leader) : order_(memory_order(leader)), shape_(leader.permute(order_).shape()) {}

  /// For the leader, or another view of its shape.
  tensor_view arrange(const tensor_view& tensor) const { return tensor.permute(order_); }

  /// The index along the original axes of a flat index of the arranged view. Empty for a negative one.
  dims index_of(std::int64_t flat) const {
    if (flat < 0) return {};
    const dims arranged = unravel(flat, shape_);
    dims index = arranged;
    for (int axis = 0; axis < order_.size(); ++axis) index[static_cast<int>(order_[axis])] = arranged[axis];
    return index;
  }

 private:
  dims order_, shape_;
};

/// Squares of f64 values can overflow or vanish. Given their sum, this is the power of two by which to multiply the
/// values in a second pass, or 1 if the first will do.
inline double unit_for(double sum_of_squares) {
  return !(sum_of_squares < 0x1p900) ? 0x1p-600 : sum_of_squares < 0x1p-800 ? 0x1p600 : 1;
}

}  // namespace kernelscope
