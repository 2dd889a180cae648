#include "backend/cpu/parallel.hpp"
#include "backend/cpu/simd.hpp"
#include "kernelscope/error.hpp"
#include "kernelscope/machine.hpp"

namespace kernelscope {

machine_report describe_machine() {
  machine_report machine;
  machine.cpu_path = cpu::name_of(cpu::active_simd());
  machine.cpu_threads = cpu::thread_count();
  machine.reason = no_device_reason();
  machine.versions = gpu_versions();
  std::vector<int> indices;
  for (int index = 0; index < device_count(); ++index) {
    indices.push_back(index);
    device_state& state = machine.devices.emplace_back();
    state.facts = facts_of(index);
    try {
      state.memory = device_memory(index);
      state.priorities = stream_priorities(index);
    } catch (const error& problem) {
      state.problem = problem.what();
    }
  }
  machine.connections = topology_of(indices);
  return machine;
}

}  // namespace kernelscope
