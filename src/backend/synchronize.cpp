#include "kernelscope/detail/synchronize.hpp"

#include "backend/gpu.hpp"
#include "kernelscope/devices.hpp"

namespace kernelscope::detail {

void synchronize(int device_index, stream on) {
  const device_guard scope(device_index);
  gpu::synchronize(on);
}

int gpu_holding(const void* address) {
  const gpu::location where = gpu::locate(address);
  return where.kind == gpu::memory_kind::pageable ? -1 : where.device;
}

}  // namespace kernelscope::detail
