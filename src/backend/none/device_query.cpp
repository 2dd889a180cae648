#include "backend/device_query.hpp"

#include "backend/none/absent.hpp"

namespace kernelscope::gpu {

int count_devices() { return 0; }
device_facts query_facts(int) { absent(); }
memory_info query_memory() { absent(); }
priority_range query_priorities() { absent(); }
version_info query_versions() { return {}; }
connection query_connection(int, int) { absent(); }
bool uses_nvml() { return false; }

}  // namespace kernelscope::gpu
