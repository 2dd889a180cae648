#include "io/stored_array.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "core/layout.hpp"
#include "io/limits.hpp"
#include "io/refusal.hpp"

static_assert(std::endian::native == std::endian::little, "the readers map little-endian files as they are");

namespace kernelscope::io {
namespace {

/// The elements from the first to the last, with the gaps between them.
std::uint64_t reach(const dims& shape, const dims& strides) {
  std::uint64_t total = 1;
  for (int axis = 0; axis < shape.size(); ++axis) {
    std::uint64_t distance = 0;
    if (strides[axis] < 0) refuse("strides {} are negative", to_string(strides));
    if (__builtin_mul_overflow(shape[axis] - 1, strides[axis], &distance) || distance > max_elements - total) {
      refuse("strides {} of shape {} overflow", to_string(strides), to_string(shape));
    }
    total += distance;
  }
  return total;
}

void negate(char* element, dtype type) {
  const dtype_info format = info(type);
  std::uint64_t code = 0;
  std::memcpy(&code, element, format.bits / 8);
  code = format.kind == dtype_kind::floating ? code ^ std::uint64_t{1} << (format.bits - 1) : 0 - code;
  std::memcpy(element, &code, format.bits / 8);
}

/// Changes all the bytes that the array reaches, so that its strides still hold.
held_bytes corrected_copy(std::string_view bytes, const stored_array& array) {
  const heap_bytes copy(bytes.size());
  std::copy(bytes.begin(), bytes.end(), copy.data());
  const std::uint64_t width = info(array.element.type).bits / 8;
  for (std::uint64_t index = 0; index < bytes.size() / width; ++index) {
    char* const element = copy.data() + index * width;
    if (array.element.big_endian) std::reverse(element, element + width);
    if (array.negated != (array.conjugated && index % 2 == 1)) negate(element, array.element.type);
  }
  return copy.held();
}

/// A view has elements under a byte packed.
stored_tensor packed_from_bytes(std::string name, stored_array array) {
  array.one_per_byte = false;
  const dtype type = std::exchange(array.element.type, dtype::u8);
  stored_tensor tensor = describe(std::move(name), std::move(array));
  tensor.type = type;
  tensor.read = [type, read_bytes = tensor.read] {
    const loaded_tensor wide = read_bytes();
    const auto* const codes = static_cast<const unsigned char*>(wide.view.data());
    const int bits = info(type).bits;
    const std::uint64_t size = packed_bytes(wide.view.shape(), {type}) + 1;
    const heap_bytes packed(size);
    std::memset(packed.data(), 0, size);
    for (std::int64_t index = 0; index < wide.view.size(); ++index) {
      const unsigned shifted = (codes[index] & ((1U << bits) - 1)) << index * bits % 8;
      packed.data()[index * bits / 8] |= static_cast<char>(shifted);
      packed.data()[index * bits / 8 + 1] |= static_cast<char>(shifted >> 8);
    }
    const tensor_view values(packed.data(), type, wide.view.shape(), wide.view.strides());
    return loaded_tensor{values.on(device::host()), packed.held().owner};
  };
  return tensor;
}

}  // namespace

void append_axis(dims& shape, std::uint64_t length) {
  if (shape.size() == max_rank) refuse("too many axes: the rank is limited to {}", max_rank);
  if (length > std::numeric_limits<std::int64_t>::max()) refuse("the length {} is negative or too large", length);
  shape.push_back(static_cast<std::int64_t>(length));
}

std::uint64_t checked_count(const dims& shape) {
  if (const std::string problem = shape_problem(shape); !problem.empty()) throw refusal(problem);
  return element_count(shape);
}

std::uint64_t packed_bytes(const dims& shape, const element_type& element) {
  return (checked_count(shape) * element.bits() + 7) / 8;
}

dims column_major_strides(const dims& shape) {
  checked_count(shape);
  dims strides;
  std::int64_t stride = 1;
  for (const std::int64_t length : shape) {
    strides.push_back(stride);
    stride *= std::max<std::int64_t>(length, 1);
  }
  return strides;
}

stored_tensor describe(std::string name, stored_array array) {
  if (array.one_per_byte) return packed_from_bytes(std::move(name), std::move(array));
  const bool empty = checked_count(array.shape) == 0;
  dims strides = array.strides && !empty ? *array.strides : row_major_strides(array.shape);
  if (strides.size() != array.shape.size()) {
    refuse("strides {} do not fit shape {}", to_string(strides), to_string(array.shape));
  }
  const std::uint64_t needed = empty ? 0 : (reach(array.shape, strides) * array.element.bits() + 7) / 8;
  if (const std::uint64_t full = packed_bytes(array.shape, array.element); full > needed && full > limits::heap_bytes) {
    refuse("too large: shape {} repeats its elements past the limit of {} GiB", to_string(array.shape),
           limits::heap_bytes >> 30);
  }
  const std::uint64_t rest = array.from->size() - std::min(array.offset, array.from->size());
  const std::uint64_t room = std::min(array.room.value_or(rest), rest);
  if (needed > room) {
    refuse("truncated: shape {} of {} needs {} bytes, and its storage has {}", to_string(array.shape),
           info(array.element.type).name, needed, room);
  }

  stored_tensor tensor{.name = std::move(name), .type = array.element.type};
  const bool is_row_major = !array.strides && !array.element.complex;
  // The stride of an axis of length one may be anything, and must not overflow further on.
  for (int axis = 0; axis < strides.size(); ++axis) {
    if (array.shape[axis] == 1) strides[axis] = 1;
  }
  if (array.element.complex) {
    append_axis(array.shape, 2);
    checked_count(array.shape);
    for (int axis = 0; axis < strides.size(); ++axis) strides[axis] *= 2;
    strides.push_back(1);
    tensor.attributes["complex"] = "true";
  }
  tensor.shape = array.shape;

  const dtype_info format = info(array.element.type);
  array.strides = strides;
  array.conjugated &= array.element.complex;
  array.element.big_endian &= format.bits > 8;
  const bool has_plain_sign = format.kind == dtype_kind::floating ? format.bits >= 16 : format.bits >= 8;
  if (array.negated && (!has_plain_sign || format.kind == dtype_kind::boolean)) {
    refuse("a lazily negated {} tensor is not supported", format.name);
  }
  // A trace may hold a million such tensors, and this takes half the memory.
  const bool is_as_stored = !array.element.big_endian && !array.negated && !array.conjugated;
  if (is_as_stored && needed > 0 && is_row_major) {
    tensor.read = [from = std::move(array.from), offset = array.offset, type = tensor.type, shape = tensor.shape] {
      held_bytes held = within(from->path(), [&] { return from->hold(); });
      return loaded_tensor{tensor_view(held.bytes.data() + offset, type, shape).on(device::host()),
                           std::move(held.owner)};
    };
    return tensor;
  }
  tensor.read = [array = std::move(array), needed] {
    if (needed == 0) return loaded_tensor{tensor_view(nullptr, array.element.type, array.shape).on(device::host())};
    return within(array.from->path(), [&] {
      held_bytes held = array.from->hold();
      held.bytes = held.bytes.substr(array.offset, needed);
      if (array.element.big_endian || array.negated || array.conjugated) held = corrected_copy(held.bytes, array);
      const tensor_view values(held.bytes.data(), array.element.type, array.shape, *array.strides);
      return loaded_tensor{values.on(device::host()), std::move(held.owner)};
    });
  };
  return tensor;
}

}  // namespace kernelscope::io
