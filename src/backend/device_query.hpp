#pragma once

#include "kernelscope/devices.hpp"

// What the GPU runtime knows about devices. Nothing here is cached.

namespace kernelscope::gpu {

/// 0 if the runtime cannot start.
int count_devices();

device_facts query_facts(int device);

/// These two are of the current device.
memory_info query_memory();
priority_range query_priorities();

/// Without `driver`, which only NVML has.
version_info query_versions();

/// CUDA answers only `peer_access`.
connection query_connection(int from, int to);

/// Whether NVML describes this runtime's devices.
bool uses_nvml();

}  // namespace kernelscope::gpu
