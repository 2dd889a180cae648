#include "diff/align/tokens/token_axis.hpp"

#include <algorithm>
#include <bit>

#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose::match {
namespace {

axis_set axes_of_length(const dims& shape, std::int64_t length) {
  axis_set found;
  for (int axis = 0; axis < shape.size(); ++axis) found[axis] = shape[axis] == length;
  return found;
}

dims leading_axes(const token_axes& axes) {
  dims leading;
  if (axes.batch) leading.push_back(*axes.batch);
  if (axes.tokens.any()) leading.push_back(std::countr_zero(axes.tokens.to_ulong()));
  return leading;
}

}  // namespace

lazy_tensor token_axes::tokens_first(const lazy_tensor& tensor) const {
  const dims& shape = tensor.shape();
  dims order = leading_axes(*this), rows{1};
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::count(order, axis) > 0) {
      rows[0] *= shape[axis];
      continue;
    }
    order.push_back(axis);
    if (shape[axis] != 1) rows.push_back(shape[axis]);
  }
  return (are_leading(shape) ? tensor : tensor.permuted(order)).reshaped(rows);
}

bool token_axes::are_leading(const dims& shape) const {
  int next = 0;
  for (const std::int64_t axis : leading_axes(*this)) {
    while (next < axis && shape[next] == 1) ++next;
    if (next++ != axis) return false;
  }
  return true;
}

std::optional<token_axes> possible_axes(const dims& shape, const token_list& list) {
  const std::int64_t count = std::ssize(list.tokens);
  if (count == 0 || element_count(shape) == 0 || shape.size() == max_rank) return std::nullopt;
  if (count == 1) return token_axes{};
  const axis_set of_row = axes_of_length(shape, list.length), of_all = axes_of_length(shape, count);
  if (list.batch > 1 && !shape.empty() && shape[0] == list.batch) {
    if (list.length == 1) return token_axes{0};
    if (const axis_set later = of_row >> 1 << 1; later.any()) return token_axes{0, later};
  }
  if (list.batch > 1 && of_row[0] && shape.size() > 1 && shape[1] == list.batch) return token_axes{1, axis_set(1)};
  if (list.batch == 1 && of_all.none() && shape.size() > 2 && shape[0] * shape[1] == count)
    return token_axes{0, axis_set(2)};
  if (of_all.none()) return std::nullopt;
  return token_axes{std::nullopt, of_all};
}

dims valid_shape(const stored_tensor& tensor) {
  dims shape = tensor.shape;
  const auto rows = number_attribute(tensor.attributes, io::trace_key::valid_rows);
  if (rows && !shape.empty()) shape[0] = std::min(shape[0], *rows);
  return shape;
}

}  // namespace kernelscope::diagnose::match
