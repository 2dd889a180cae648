#include "core/layout.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "core/format.hpp"

namespace kernelscope {
namespace {

layout without_axes(const tensor_view& tensor) {
  layout result;
  result.data = static_cast<const unsigned char*>(tensor.data());
  result.size = tensor.size();
  result.rank = 0;
  result.bits = info(tensor.type()).bits;
  result.bit_offset = tensor.bit_offset();
  result.type = tensor.type();
  return result;
}

bool continues(const layout& outer, const tensor_view& tensor, int axis) {
  return outer.rank > 0 && outer.strides[outer.rank - 1] == tensor.strides()[axis] * tensor.shape()[axis];
}

void append(layout& target, std::int64_t length, std::int64_t stride, bool merge) {
  if (!merge) target.shape[target.rank++] = 1;
  target.shape[target.rank - 1] *= length;
  target.strides[target.rank - 1] = stride;
}

}  // namespace

layout_pair collapse(const tensor_view& first, const tensor_view& second) {
  layout_pair result{without_axes(first), without_axes(second)};
  for (int axis = 0; axis < first.rank() && first.size() > 1; ++axis) {
    const std::int64_t length = first.shape()[axis];
    if (length == 1) continue;
    const bool merge = continues(result.first, first, axis) && continues(result.second, second, axis);
    append(result.first, length, first.strides()[axis], merge);
    append(result.second, length, second.strides()[axis], merge);
  }
  if (result.first.rank == 0) {
    append(result.first, first.size(), 1, false);
    append(result.second, first.size(), 1, false);
  }
  return result;
}

layout collapse(const tensor_view& tensor) { return collapse(tensor, tensor).first; }

dims memory_order(const tensor_view& tensor) {
  // An axis that repeats its elements goes first, so that the innermost axis is one that moves.
  const auto width = [&](std::int64_t axis) {
    const std::int64_t stride = tensor.strides()[static_cast<int>(axis)];
    const bool moves = stride != 0 && tensor.shape()[static_cast<int>(axis)] > 1;
    return moves ? std::abs(stride) : std::numeric_limits<std::int64_t>::max();
  };
  dims order;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    order.push_back(axis);
    for (int at = axis; at > 0 && width(order[at - 1]) < width(order[at]); --at) std::swap(order[at - 1], order[at]);
  }
  return order;
}

std::string shape_problem(const dims& shape) {
  std::int64_t nonzero_product = 1;
  for (const std::int64_t length : shape) {
    if (length < 0) return formatted("shape {} has a negative length", to_string(shape));
    if (__builtin_mul_overflow(nonzero_product, std::max<std::int64_t>(length, 1), &nonzero_product) ||
        nonzero_product > max_elements) {
      return formatted("shape {} is too large: the limit is 2^56 elements", to_string(shape));
    }
  }
  return {};
}

std::int64_t element_count(const dims& shape) {
  std::int64_t count = 1;
  for (const std::int64_t length : shape) count *= length;
  return count;
}

dims unravel(std::int64_t flat, const dims& shape) {
  dims index = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    index[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return index;
}

std::int64_t ravel(const dims& index, const dims& shape) {
  std::int64_t flat = 0;
  for (int axis = 0; axis < shape.size(); ++axis) flat = flat * shape[axis] + index[axis];
  return flat;
}

}  // namespace kernelscope
