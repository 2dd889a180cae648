#include "backend/placement.hpp"

#include "core/format.hpp"

namespace kernelscope {

gpu::location locate(const tensor_view& tensor) {
  if (tensor.size() == 0 || tensor.device().is_host()) return {};
  if (tensor.device().is_gpu()) return {gpu::memory_kind::device, tensor.device().index()};
  return gpu::locate(tensor.data());
}

tensor_view ready_to_read(const char* operation, const tensor_view& tensor, stream on) {
  const gpu::location where = locate(tensor);
  if (where.kind == gpu::memory_kind::pageable) return tensor.on(device::host());
  if (gpu::is_capturing(on)) {
    fail(operation, "the stream is being captured into a graph, so there is no result to wait for; use KS_TRACE there");
  }
  if (where.kind == gpu::memory_kind::device) return tensor.on(device::gpu(where.device));
  gpu::synchronize(on);
  return tensor.on(device::host());
}

}  // namespace kernelscope
