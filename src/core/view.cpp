#include "kernelscope/view.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/format.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"

namespace kernelscope {
namespace {

std::int64_t checked_size(const dims& shape) {
  if (const std::string problem = shape_problem(shape); !problem.empty()) throw error("view", problem);
  return element_count(shape);
}

void check_reach(const dims& shape, const dims& strides) {
  double reach = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    reach +=
        static_cast<double>(std::max<std::int64_t>(shape[axis] - 1, 0)) * std::abs(static_cast<double>(strides[axis]));
  }
  if (reach > static_cast<double>(max_elements)) {
    fail("view", "strides {} of shape {} reach past the limit of 2^56 elements", to_string(strides), to_string(shape));
  }
}

}  // namespace

dims row_major_strides(const dims& shape) {
  checked_size(shape);
  dims strides = shape;
  std::int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return strides;
}

tensor_view::tensor_view(const void* data, dtype type, const dims& shape)
    : tensor_view(data, type, shape, row_major_strides(shape)) {}

tensor_view::tensor_view(const void* data, dtype type, const dims& shape, const dims& strides, int bit_offset)
    : data_(data),
      shape_(shape),
      strides_(strides),
      size_(checked_size(shape)),
      type_(type),
      bit_offset_(static_cast<std::uint8_t>(bit_offset)) {
  const int bits = info(type).bits;
  if (bits == 0) fail("view", "{} is not a dtype", static_cast<int>(type));
  if (strides.size() != shape.size()) {
    fail("view", "strides {} do not fit shape {}: expected one for each axis", to_string(strides), to_string(shape));
  }
  check_reach(shape, strides);
  if (data == nullptr && size_ > 0) {
    fail("view", "null pointer; expected the address of {} {}", to_string(shape), info(type).name);
  }
  if (bit_offset < 0 || bit_offset > (bits < 8 ? 7 : 0)) {
    fail("view", "bit offset {} for {}; expected {}", bit_offset, info(type).name, bits < 8 ? "0 to 7" : "0");
  }
}

bool tensor_view::is_contiguous() const { return collapse(*this).is_contiguous(); }

int tensor_view::checked_axis(const char* operation, int axis) const {
  if (axis < -rank() || axis >= rank()) {
    fail(operation, "shape {} has no axis {}; expected one of its {}", to_string(shape_), axis,
         rank() == 1 ? "1 axis" : formatted("{} axes", rank()));
  }
  return axis < 0 ? axis + rank() : axis;
}

void tensor_view::advance(std::int64_t elements) {
  const std::int64_t bit = bit_offset_ + elements * info(type_).bits;
  data_ = static_cast<const char*>(data_) + (bit >> 3);
  bit_offset_ = static_cast<std::uint8_t>(bit & 7);
}

std::string_view tensor_view::axis_name(int axis) const { return names_[checked_axis("axis_name", axis)]; }

int tensor_view::axis(std::string_view name) const {
  std::string known;
  for (int axis = 0; axis < rank(); ++axis) {
    if (axis_name(axis).empty()) continue;
    if (name == axis_name(axis)) return axis;
    known += (known.empty() ? "" : ", ") + printable(axis_name(axis));
  }
  fail("axis", "no axis is named \"{}\"; {}", printable(name),
       known.empty() ? "expected a number, as this tensor's axes have no names" : "expected one of " + known);
}

tensor_view tensor_view::slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  axis = checked_axis("slice", axis);
  if (begin < 0 || begin > end || end > shape_[axis] || step < 1) {
    fail("slice", "{}:{}:{} on axis {} of {}; expected 0 <= begin <= end <= {} and a step of at least 1", begin, end,
         step, axis, to_string(shape_), shape_[axis]);
  }
  tensor_view result = *this;
  result.shape_[axis] = begin == end ? 0 : (end - begin - 1) / step + 1;
  if (result.shape_[axis] > 1) result.strides_[axis] *= step;
  result.size_ = checked_size(result.shape_);
  if (result.size_ > 0) result.advance(begin * strides_[axis]);
  return result;
}

tensor_view tensor_view::select(int axis, std::int64_t index) const {
  axis = checked_axis("select", axis);
  if (index < 0 || index >= shape_[axis]) {
    fail("select", "index {} on axis {} of {}; expected 0 <= index < {}", index, axis, to_string(shape_), shape_[axis]);
  }
  tensor_view result = slice(axis, index, index + 1);
  result.shape_ = result.strides_ = {};
  std::memset(result.names_, 0, sizeof names_);
  for (int kept = 0; kept < rank(); ++kept) {
    if (kept == axis) continue;
    std::memcpy(result.names_[result.rank()], names_[kept], sizeof names_[kept]);
    result.shape_.push_back(shape_[kept]);
    result.strides_.push_back(strides_[kept]);
  }
  return result;
}

tensor_view tensor_view::permute(const dims& order) const {
  tensor_view result = *this;
  unsigned seen = 0;
  for (int axis = 0; axis < order.size(); ++axis) {
    if (order[axis] < -rank() || order[axis] >= rank()) break;
    const int source = checked_axis("permute", static_cast<int>(order[axis]));
    seen |= 1U << source;
    result.shape_[axis] = shape_[source];
    result.strides_[axis] = strides_[source];
    std::memcpy(result.names_[axis], names_[source], sizeof names_[source]);
  }
  if (order.size() != rank() || seen != (1U << rank()) - 1) {
    fail("permute", "order {} for shape {}; expected each axis once", to_string(order), to_string(shape_));
  }
  return result;
}

tensor_view tensor_view::transpose(int axis_a, int axis_b) const {
  dims order;
  for (int axis = 0; axis < rank(); ++axis) order.push_back(axis);
  std::swap(order[checked_axis("transpose", axis_a)], order[checked_axis("transpose", axis_b)]);
  return permute(order);
}

tensor_view tensor_view::reshape(const dims& shape) const {
  if (checked_size(shape) != size_) {
    fail("reshape", "{} has {} elements; expected the {} of {}", to_string(shape), checked_size(shape), size_,
         to_string(shape_));
  }
  dims strides = row_major_strides(shape);
  if (size_ > 0) {
    // Each new axis must lie within one gapless run of the old ones.
    const layout runs = collapse(*this);
    int run = runs.rank - 1;
    std::int64_t used = 1;
    for (int axis = shape.size() - 1; axis >= 0; --axis) {
      if (used == runs.shape[run] && run > 0) {
        --run;
        used = 1;
      }
      strides[axis] = runs.strides[run] * used;
      used *= shape[axis];
      if (runs.shape[run] % used != 0) {
        fail("reshape", "{} with strides {} cannot be viewed as {} without a copy", to_string(shape_),
             to_string(strides_), to_string(shape));
      }
    }
  }
  return tensor_view(data_, type_, shape, strides, bit_offset_).on(device_).writable(writable_);
}

tensor_view tensor_view::named(int axis, std::string_view name) const {
  axis = checked_axis("named", axis);
  if (name.size() > max_axis_name || name.find('\0') != std::string_view::npos) {
    fail("named", "axis name \"{}\"; expected at most {} bytes, and no NUL", printable(name), max_axis_name);
  }
  for (int other = 0; other < rank(); ++other) {
    if (other != axis && !name.empty() && name == axis_name(other)) {
      fail("named", "two axes are named \"{}\"; expected each name once", printable(name));
    }
  }
  tensor_view result = *this;
  result.names_[axis][name.copy(result.names_[axis], max_axis_name)] = '\0';
  return result;
}

tensor_view tensor_view::named(std::initializer_list<std::string_view> names) const {
  if (static_cast<int>(names.size()) != rank()) {
    fail("named", "{} for shape {}; expected {}", counted(static_cast<int>(names.size()), "name"), to_string(shape_),
         rank());
  }
  tensor_view result = *this;
  std::memset(result.names_, 0, sizeof names_);
  for (int axis = 0; axis < rank(); ++axis) result = result.named(axis, names.begin()[axis]);
  return result;
}

}  // namespace kernelscope
