#pragma once

#include <functional>
#include <vector>

#include "backend/nvml.hpp"
#include "kernelscope/topology.hpp"

namespace kernelscope::machine {

/// Takes what the runtime says of each ordered pair of device numbers, and asks NVML for what that leaves unknown.
topology survey(const std::vector<device_facts>& devices, const std::function<connection(int, int)>& ask_runtime,
                const nvml::session& management);

}  // namespace kernelscope::machine
