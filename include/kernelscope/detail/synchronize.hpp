#pragma once

#include "kernelscope/stream.hpp"

namespace kernelscope::detail {

/// Waits for a stream of that device. It is for the Python module, which has no GPU runtime of its own.
void synchronize(int device_index, stream on);

/// The GPU that can address this memory, which may be pinned memory of the host; or -1.
int gpu_holding(const void* address);

}  // namespace kernelscope::detail
