#include "kernelscope/detail/synchronize.hpp"

#include "backend/gpu.hpp"
#include "kernelscope/devices.hpp"

namespace kernelscope::detail {

void synchronize(int device_index, stream on) {
  const device_guard scope(device_index);
  gpu::synchronize(on);
}

}  // namespace kernelscope::detail
