#include "kernelscope/devices.hpp"

#include <map>
#include <mutex>

#include "backend/device_query.hpp"
#include "backend/gpu.hpp"
#include "backend/nvml.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "ops/machine/system_memory.hpp"

namespace kernelscope {
namespace {

void require_a_device(const char* operation) {
  if (device_count() == 0) throw error(operation, no_device_reason());
}

void require_device(const char* operation, int index) {
  require_a_device(operation);
  if (index < 0 || index >= device_count()) {
    fail(operation, "there is no device {}; this process sees {}", index, counted(device_count(), "device"));
  }
}

}  // namespace

int device_count() { return gpu::count_devices(); }

std::string no_device_reason() { return gpu::unavailable_reason(); }

int current_device() {
  require_a_device("current_device");
  return gpu::current_device();
}

device_guard::device_guard(int index) {
  require_device("device_guard", index);
  previous_ = gpu::current_device();
  if (index != previous_) gpu::set_current_device(index);
}

device_guard::~device_guard() {
  try {
    // The scope may have changed the device again.
    if (gpu::current_device() != previous_) gpu::set_current_device(previous_);
  } catch (...) {  // NOLINT(bugprone-empty-catch): only a dead context fails here, and its next call says so
  }
}

const device_facts& facts_of(int index) {
  static std::mutex mutex;
  static auto& known = *new std::map<int, device_facts>;  // Never destroyed: callers hold references.
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(index); found != known.end()) return found->second;
  require_device("facts_of", index);
  return known.emplace(index, gpu::query_facts(index)).first->second;
}

memory_info device_memory(int index) {
  require_device("device_memory", index);
  if (facts_of(index).unified_memory) return machine::system_memory();
  const gpu::device_scope selected(index);
  return gpu::query_memory();
}

priority_range stream_priorities(int index) {
  require_device("stream_priorities", index);
  const gpu::device_scope selected(index);
  return gpu::query_priorities();
}

version_info gpu_versions() {
  version_info versions = gpu::query_versions();
  versions.driver = nvml::session().driver_version();
  return versions;
}

}  // namespace kernelscope
