#pragma once

#include <optional>
#include <string>
#include <vector>

#include "kernelscope/devices.hpp"
#include "kernelscope/topology.hpp"

namespace kernelscope {

struct device_state {
  device_facts facts;
  /// These two need a context, which a device that is full or held by another process refuses. `problem` then says so.
  std::optional<memory_info> memory;
  std::optional<priority_range> priorities;
  std::string problem;
};

/// What `kernelscope devices` prints.
struct machine_report {
  std::vector<device_state> devices;
  /// Why `devices` is empty.
  std::string reason;
  version_info versions;
  topology connections;
  /// The instructions that host tensors are read with: "avx512", "avx2" or "portable".
  std::string cpu_path;
  int cpu_threads = 0;
};

/// Makes a context on every device.
machine_report describe_machine();

std::string to_string(const machine_report& machine);
std::string to_json(const machine_report& machine);

}  // namespace kernelscope
