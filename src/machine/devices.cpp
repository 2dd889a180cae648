#include "kernelscope/devices.hpp"

#include <map>
#include <mutex>

#include "backend/device_query.hpp"
#include "backend/gpu.hpp"
#include "backend/nvml.hpp"
#include "machine/architectures.hpp"
#include "machine/system_memory.hpp"

namespace kernelscope {

int device_count() { return gpu::count_devices(); }

std::string no_device_reason() { return gpu::unavailable_reason(); }

int current_device() {
  gpu::require_a_device("current_device");
  return gpu::current_device();
}

const device_facts& facts_of(int index) {
  static std::mutex mutex;
  static auto& known = *new std::map<int, device_facts>;  // Never destroyed: callers hold references.
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(index); found != known.end()) return found->second;
  gpu::require_device("facts_of", index);
  return known.emplace(index, machine::with_known_quirks(gpu::query_facts(index))).first->second;
}

memory_info device_memory(int index) {
  gpu::require_device("device_memory", index);
  if (facts_of(index).unified_memory) return machine::system_memory();
  const device_guard selected(index);
  return gpu::query_memory();
}

priority_range stream_priorities(int index) {
  gpu::require_device("stream_priorities", index);
  const device_guard selected(index);
  return gpu::query_priorities();
}

version_info gpu_versions() {
  version_info versions = gpu::query_versions();
  versions.driver = nvml::session().driver_version();
  return versions;
}

}  // namespace kernelscope
