#include "kernelscope/convert.hpp"

#include "backend/placement.hpp"
#include "core/format.hpp"
#include "tensor/indices.hpp"
#include "tensor/writer.hpp"

namespace kernelscope {
namespace {

dims without_leading(const dims& values, int count) {
  dims rest;
  for (int axis = count; axis < values.size(); ++axis) rest.push_back(values[axis]);
  return rest;
}

/// The driver's own copy needs no temporary, whichever memory is on each side. False if this is not a case for it.
bool copy_by_driver(const tensor_view& source, const tensor_view& destination, stream on) {
  if (source.type() != destination.type() || info(source.type()).bits < 8) return false;
  if (!source.is_contiguous() || !destination.is_contiguous() || may_overlap(source, destination)) return false;
  const gpu::location from = locate(source), to = locate(destination);
  if (from.kind != gpu::memory_kind::device && to.kind != gpu::memory_kind::device) return false;
  const bool waits = from.kind == gpu::memory_kind::pageable || to.kind == gpu::memory_kind::pageable;
  if (waits && gpu::is_capturing(on)) return false;
  const device_guard scope(from.kind == gpu::memory_kind::device ? from.device : to.device);
  gpu::copy(const_cast<void*>(destination.data()), source.data(), source.size_bytes(), on);
  if (waits) gpu::synchronize(on);
  return true;
}

}  // namespace

void convert(const tensor_view& source, const tensor_view& destination, overflow rule, stream on) {
  if (source.shape() != destination.shape()) {
    fail("convert", "the destination is {}; expected the source's shape, {}", to_string(destination.shape()),
         to_string(source.shape()));
  }
  check_writable("convert", destination);
  // In the destination's order, two tensors that are permuted alike are both contiguous.
  const dims order = memory_order(destination);
  const bool packed = info(destination.type()).bits < 8;
  const tensor_view from = packed ? source : source.permute(order);
  const tensor_view to = packed ? destination : destination.permute(order);
  if (rule == overflow::nonfinite && copy_by_driver(from, to, on)) return;
  writer out("convert", to, {from}, on);
  out.write(elementwise_ops::conversion{collapse(out.reach_elementwise(from)), rule});
}

void merge_split_k(const tensor_view& parts, const tensor_view& destination, stream on) {
  if (parts.rank() == 0 || parts.shape()[0] == 0 || without_leading(parts.shape(), 1) != destination.shape()) {
    fail("merge_split_k", "the parts are {}; expected one or more splits along the first axis, each {}",
         to_string(parts.shape()), to_string(destination.shape()));
  }
  if (parts.type() == dtype::i64 || parts.type() == dtype::u64) {
    fail("merge_split_k", "the parts are {}; expected floats, or integers of up to 32 bits", info(parts.type()).name);
  }
  writer out("merge_split_k", destination, {parts}, on);
  const tensor_view reached = out.reach(parts);
  out.write(elementwise_ops::split_sum{collapse(reached.select(0, 0)), reached.shape()[0], reached.strides()[0]});
}

buffer gather_pages(const tensor_view& cache, const tensor_view& block_table, std::int64_t tokens, stream on) {
  constexpr const char* operation = "gather_pages";
  if (cache.rank() < 2 || cache.size() == 0) {
    fail(operation, "the cache is {}; expected [pages, slots, ...], with elements", to_string(cache.shape()));
  }
  if (block_table.rank() != 1) {
    fail(operation, "the block table is {}; expected one axis: select a sequence", to_string(block_table.shape()));
  }
  const std::int64_t slots = cache.shape()[1], pages = tokens / slots + (tokens % slots > 0 ? 1 : 0);
  if (tokens < 0 || pages > block_table.size()) {
    fail(operation, "{} tokens; expected 0 to {}, which is what the block table's pages hold", tokens,
         block_table.size() * slots);
  }
  const tensor_view used = block_table.slice(0, 0, pages);
  check_indices(operation, "block_table", used, cache.shape()[0], on);

  const tensor_view ready = ready_to_read(operation, cache, on), slot = ready.select(0, 0).select(0, 0);
  const bool on_gpu = ready.device().is_gpu();
  std::optional<device_guard> scope;
  if (on_gpu) scope.emplace(ready.device().index());
  dims shape = without_leading(cache.shape(), 1);
  shape[0] = tokens;
  buffer result(on_gpu ? memory::device : memory::host, cache.type(), shape);
  bool token_is_free = true;
  for (int axis = 0; axis < slot.rank(); ++axis) {
    result.name_axis(axis + 1, slot.axis_name(axis));
    token_is_free &= slot.axis_name(axis) != "token";
  }
  if (token_is_free) result.name_axis(0, "token");

  const buffer table(on_gpu ? memory::device : memory::host, used, {}, on);
  writer(operation, result, {ready}, on)
      .write(
          elementwise_ops::page_walk{collapse(slot), collapse(table), slots, cache.strides()[0], cache.strides()[1]});
  if (on_gpu) gpu::synchronize(on);
  return result;
}

}  // namespace kernelscope
