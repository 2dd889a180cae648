#include "tensor/writer.hpp"

#include <algorithm>
#include <cstdlib>

#include "backend/placement.hpp"
#include "core/format.hpp"

namespace kernelscope {
namespace {

std::pair<std::uintptr_t, std::uintptr_t> byte_span(const tensor_view& tensor) {
  std::int64_t lowest = 0, highest = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const std::int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis];
    (reach < 0 ? lowest : highest) += reach;
  }
  const int bits = info(tensor.type()).bits;
  const auto start = reinterpret_cast<std::uintptr_t>(tensor.data());
  return {start + ((tensor.bit_offset() + lowest * bits) >> 3),
          start + (tensor.bit_offset() + (highest + 1) * bits + 7) / 8};
}

/// True if each axis steps over all that the narrower ones cover. It refuses a few exotic layouts that do not repeat.
bool elements_are_distinct(const tensor_view& tensor) {
  const layout sorted = collapse(tensor.permute(memory_order(tensor)));
  std::int64_t covered = 1;
  for (int axis = sorted.rank - 1; axis >= 0; --axis) {
    if (std::abs(sorted.strides[axis]) < covered) return false;
    covered += std::abs(sorted.strides[axis]) * (sorted.shape[axis] - 1);
  }
  return true;
}

bool rows_share_no_byte(const layout& packed) {
  const auto whole_bytes = [&](std::int64_t stride) { return stride * packed.bits % 8 == 0; };
  const bool rows_start_bytes = packed.bit_offset == 0 || packed.rank == 1;
  return packed.strides[packed.rank - 1] == 1 && rows_start_bytes &&
         std::all_of(packed.strides, packed.strides + packed.rank - 1, whole_bytes);
}

elementwise_ops::conversion copy_of(const tensor_view& source) { return {collapse(source), overflow::nonfinite}; }

}  // namespace

bool may_overlap(const tensor_view& a, const tensor_view& b) {
  return a.size() > 0 && b.size() > 0 && byte_span(a).first < byte_span(b).second &&
         byte_span(b).first < byte_span(a).second;
}

void check_writable(const char* operation, const tensor_view& destination) {
  if (destination.size() == 0) return;
  if (!destination.is_writable()) {
    fail(operation, "the destination is read-only; expected a view made from a pointer to non-const");
  }
  if (!elements_are_distinct(destination)) {
    fail(operation, "the destination {} has strides {}; expected elements that do not overlap",
         to_string(destination.shape()), to_string(destination.strides()));
  }
  if (info(destination.type()).bits < 8 && !rows_share_no_byte(collapse(destination))) {
    fail(operation, "the destination {} {} has strides {}; expected it contiguous, or in rows that each start a byte",
         to_string(destination.shape()), info(destination.type()).name, to_string(destination.strides()));
  }
}

writer::writer(const char* operation, const tensor_view& destination, std::initializer_list<tensor_view> inputs,
               stream on)
    : operation_(operation), destination_(destination), stream_(on) {
  check_writable(operation, destination);
  std::optional<int> device;
  std::optional<tensor_view> pinned, pageable;
  const auto note = [&](const tensor_view& tensor) {
    const gpu::location where = locate(tensor);
    if (where.kind == gpu::memory_kind::pinned) pinned = tensor;
    if (where.kind == gpu::memory_kind::pageable && !tensor.device().is_known()) pageable = tensor;
    if (where.kind != gpu::memory_kind::device) return;
    if (device && *device != where.device) {
      fail(operation, "tensors are on GPUs {} and {}; expected one GPU", *device, where.device);
    }
    device = where.device;
  };
  note(destination);
  std::ranges::for_each(inputs, note);
  if (device) {
    gpu_.emplace(*device);
  } else if (pinned) {
    ready_to_read(operation, *pinned, on);
  }
  if (pageable) wait_for_pageable(*pageable, on);
}

bool writer::is_reachable(const tensor_view& tensor) const {
  return !gpu_ || tensor.size() == 0 || locate(tensor).kind != gpu::memory_kind::pageable;
}

const tensor_view& writer::temporary(memory where, const tensor_view& like) {
  if (gpu_ && gpu::is_capturing(stream_)) {
    fail(operation_, "the stream is being captured into a graph; expected separate tensors in device or pinned memory");
  }
  return temporaries_.emplace_back(where, like.type(), like.shape()).view();
}

tensor_view writer::reach(const tensor_view& input) {
  if (destination_.size() == 0 || (is_reachable(input) && !may_overlap(input, destination_))) return input;
  const tensor_view copy = temporary(gpu_ ? memory::device : memory::host, input);
  if (!gpu_) {
    cpu::produce(collapse(copy), copy_of(input));
  } else if (is_reachable(input)) {
    gpu::produce(collapse(copy), copy_of(input), stream_);
  } else {
    const bool packed = input.is_contiguous() && input.bit_offset() == 0;
    const tensor_view source = packed ? input : temporary(memory::host, input);
    if (!packed) cpu::produce(collapse(source), copy_of(input));
    gpu::copy(const_cast<void*>(copy.data()), source.data(), source.size_bytes(), stream_);
  }
  return copy;
}

tensor_view writer::reach_elementwise(const tensor_view& input) {
  const int bits = info(input.type()).bits;
  const bool in_place = input.data() == destination_.data() && input.strides() == destination_.strides() &&
                        bits == info(destination_.type()).bits && bits >= 8;
  return in_place ? input : reach(input);
}

void writer::write(const elementwise_op& elements) {
  if (destination_.size() == 0) return;
  if (!gpu_) return cpu::produce(collapse(destination_), elements);
  if (is_reachable(destination_)) {
    gpu::produce(collapse(destination_), elements, stream_);
  } else {
    const tensor_view result = temporary(memory::device, destination_), fetched = temporary(memory::host, destination_);
    gpu::produce(collapse(result), elements, stream_);
    gpu::copy(const_cast<void*>(fetched.data()), result.data(), result.size_bytes(), stream_);
    gpu::synchronize(stream_);
    cpu::produce(collapse(destination_), copy_of(fetched));
  }
  if (!temporaries_.empty()) gpu::synchronize(stream_);
}

}  // namespace kernelscope
