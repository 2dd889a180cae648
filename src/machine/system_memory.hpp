#pragma once

#include <string>

#include "kernelscope/devices.hpp"

namespace kernelscope::machine {

/// Free memory includes the file cache, which the kernel gives up on demand and the GPU runtime counts as used.
memory_info system_memory(const std::string& meminfo_path = "/proc/meminfo");

}  // namespace kernelscope::machine
