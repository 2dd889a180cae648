#include "backend/placement.hpp"

#include "backend/contexts.hpp"
#include "core/format.hpp"

namespace kernelscope {

gpu::location locate(const tensor_view& tensor) {
  if (tensor.size() == 0 || tensor.device().is_host()) return {};
  if (tensor.device().is_gpu()) return {gpu::memory_kind::device, tensor.device().index()};
  return gpu::locate(tensor.data());
}

void wait_for_pageable(const tensor_view& tensor, stream on) {
  if (tensor.size() > 0 && !tensor.device().is_known()) gpu::wait_if_pageable_is_shared(on);
}

tensor_view ready_to_read(const char* operation, const tensor_view& tensor, stream on) {
  const gpu::location where = locate(tensor);
  if (where.kind == gpu::memory_kind::pageable) {
    wait_for_pageable(tensor, on);
    return tensor.on(device::host());
  }
  if (gpu::is_capturing(on)) {
    fail(operation, "the stream is being captured into a graph, so there is no result to wait for; use KS_TRACE there");
  }
  if (where.kind == gpu::memory_kind::device) return tensor.on(device::gpu(where.device));
  gpu::synchronize(on);
  return tensor.on(device::host());
}

}  // namespace kernelscope
