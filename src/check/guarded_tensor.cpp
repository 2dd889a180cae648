#include "check/guarded_tensor.hpp"

#include <algorithm>

#include "kernelscope/convert.hpp"
#include "kernelscope/fill.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::checking {
namespace {

/// A float input is guarded by NaN, so that a stray read shows in the result, and an integer one by a valid index. An
/// output has a large negative number, which a stray copy from an input changes, and so does an activation in place.
constexpr unsigned char float_mark = 0xFF, integer_mark = 0, written_mark = 0xC7;
/// The zone after a tensor takes a whole tile of rows, within these bounds. The one before it has the least size.
constexpr std::int64_t tile_rows = 128, least_zone = 4096, most_zone = 4 << 20;
/// The gap after a padded row keeps the alignment that rows had.
constexpr std::int64_t row_gap_bytes = 128;
/// Gaps that are so many times the tensor's own size are left untouched, so that they need no memory on a host.
constexpr std::int64_t most_guarded_gaps = 256;

std::int64_t element_bytes(const tensor_view& values) { return info(values.type()).bits / 8; }

/// With `step` between neighbours on the innermost axis, and `gap` more elements after it.
dims strides_in_order(const dims& shape, const dims& order, std::int64_t step = 1, std::int64_t gap = 0) {
  dims strides = shape;
  for (int at = order.size() - 1; at >= 0; --at) {
    strides[order[at]] = step;
    step = step * std::max<std::int64_t>(shape[order[at]], 1) + std::exchange(gap, 0);
  }
  return strides;
}

/// Outermost first. A contiguous tensor keeps its axes of length 1 in their places.
dims order_of(const tensor_view& given) {
  if (!given.is_contiguous()) return memory_order(given);
  dims order;
  for (int axis = 0; axis < given.rank(); ++axis) order.push_back(axis);
  return order;
}

/// The last index along the outermost axis that has several lies just past 2^31 elements, with a stride that is less.
std::optional<dims> far_strides(const dims& shape, const dims& order) {
  constexpr std::int64_t least_length = 3, aligned_elements = 64;
  dims strides = strides_in_order(shape, order);
  for (int at = 0; at + 1 < order.size(); ++at) {
    const std::int64_t length = shape[order[at]];
    if (length == 1) continue;
    if (length < least_length) break;
    const std::int64_t far = ceil_div(std::int64_t{1} << 31, (length - 1) * aligned_elements) * aligned_elements;
    strides[order[at]] = std::max(strides[order[at]], far);
    return strides;
  }
  return std::nullopt;
}

/// One index of each axis that is broadcast.
tensor_view without_repeats(tensor_view values, const dims& strides) {
  for (int axis = 0; axis < values.rank(); ++axis) {
    if (strides[axis] == 0 && values.shape()[axis] > 1) values = values.slice(axis, 0, 1);
  }
  return values;
}

std::int64_t span_of(const dims& shape, const dims& strides) {
  if (element_count(shape) == 0) return 0;
  std::int64_t span = 1;
  for (int axis = 0; axis < shape.size(); ++axis) span += (shape[axis] - 1) * strides[axis];
  return span;
}

}  // namespace

std::optional<dims> varied_strides(const tensor_view& given, variation id) {
  const int rank = given.rank();
  dims order = order_of(given);
  if (id == variation::stepped && rank > 0) return strides_in_order(given.shape(), order, 2);
  if (rank < 2) return std::nullopt;
  if (id == variation::far_rows) return far_strides(given.shape(), order);
  if (id == variation::padded_rows) {
    return strides_in_order(given.shape(), order, 1, row_gap_bytes / element_bytes(given));
  }
  if (id == variation::transposed) {
    std::swap(order[rank - 1], order[rank - 2]);
  } else if (id == variation::permuted && rank > 2) {
    std::swap(order[rank - 2], order[rank - 3]);
  } else {
    return std::nullopt;
  }
  return strides_in_order(given.shape(), order);
}

dims usable_strides(const tensor_view& given) {
  const tensor_view distinct = without_repeats(given, given.strides());
  const dims order = memory_order(distinct);
  std::int64_t covered = 1;
  for (int at = order.size() - 1; at >= 0; --at) {
    const std::int64_t length = distinct.shape()[order[at]], stride = given.strides()[order[at]];
    if (stride < 0 || (length > 1 && stride < covered)) return row_major_strides(given.shape());
    covered += stride * std::max<std::int64_t>(length - 1, 0);
  }
  return given.strides();
}

guarded_tensor::guarded_tensor(const session& known, const tensor_view& like, const dims& strides, bool is_written,
                               std::int64_t offset_bytes)
    : known_(&known), first_(least_zone + offset_bytes) {
  end_ = first_ + span_of(like.shape(), strides) * element_bytes(like);
  const std::int64_t row_bytes = like.rank() > 1 ? strides[like.rank() - 2] * element_bytes(like) : 0;
  memory_ = known.allocate(dtype::u8, {end_ + std::clamp(tile_rows * row_bytes, least_zone, most_zone)}, like.device());
  const auto* start = static_cast<const unsigned char*>(memory_.view.data()) + first_;
  tensor_ = with_view(memory_, tensor_view(start, like.type(), like.shape(), strides).on(like.device()).writable());

  mark_ = is_floating(like.type()) ? float_mark : integer_mark;
  if (is_written) mark_ = written_mark;
  if (!known.enabled.allows("guards")) mark_ = 0;
  const auto fill_marks = [&](std::int64_t first, std::int64_t end) {
    const tensor_view zone = memory_.view.slice(0, first, end);
    if (zone.device().is_gpu()) return fill(zone, mark_, known.on);
    std::fill_n(static_cast<unsigned char*>(const_cast<void*>(zone.data())), zone.size(), mark_);
  };
  fill_marks(0, has_guarded_gaps() ? end_ : first_);
  fill_marks(end_, memory_.view.size());
}

bool guarded_tensor::has_guarded_gaps() const {
  const std::int64_t own = without_repeats(tensor_.view, tensor_.view.strides()).size_bytes();
  return end_ - first_ > own && end_ - first_ < most_guarded_gaps * own;
}

void guarded_tensor::assign(const tensor_view& values, stream on) const {
  const dims& strides = tensor_.view.strides();
  convert(without_repeats(values, strides), without_repeats(tensor_.view, strides), on);
}

void guarded_tensor::poison(stream on) const { fill_poison(without_repeats(tensor_.view, tensor_.view.strides()), on); }

std::vector<unsigned char> guarded_tensor::fetch(std::int64_t first, std::int64_t end) const {
  std::vector<unsigned char> bytes(end - first);
  convert(memory_.view.slice(0, first, end), view(bytes).on(device::host()), known_->on);
  return bytes;
}

std::string guarded_tensor::damage(const std::string& name) const {
  const tensor_view& own = tensor_.view;
  const auto is_damaged = [&](unsigned char byte) { return byte != mark_; };
  const std::vector<unsigned char> after = fetch(end_, memory_.view.size());
  if (const auto last = std::find_if(after.rbegin(), after.rend(), is_damaged); last != after.rend()) {
    return formatted("past the end of {}, which is {}, by up to {} elements", name, to_string(own.shape()),
                     ceil_div(after.rend() - last, element_bytes(own)));
  }
  if (std::ranges::any_of(fetch(0, first_), is_damaged)) return "before the start of " + name;
  if (!has_guarded_gaps()) return {};

  std::vector<unsigned char> all = fetch(first_, end_);
  const std::vector<unsigned char> marks(element_bytes(own), mark_);
  const tensor_view elements = view(all.data(), own.type(), own.shape(), own.strides()).on(device::host());
  const tensor_view distinct = without_repeats(elements, own.strides());
  const dims in_one_place(std::vector<int>(own.rank(), 0));
  convert(tensor_view(marks.data(), own.type(), distinct.shape(), in_one_place).on(device::host()), distinct);
  if (std::ranges::none_of(all, is_damaged)) return {};
  return formatted("between the elements of {}, which is {} with strides {}", name, to_string(own.shape()),
                   to_string(own.strides()));
}

}  // namespace kernelscope::checking
