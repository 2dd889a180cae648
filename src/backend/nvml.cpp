#include "backend/nvml.hpp"

#include <dlfcn.h>

#include <bit>
#include <climits>

#include "backend/device_query.hpp"

namespace kernelscope::nvml {

const char* system_library() { return gpu::uses_nvml() ? "libnvidia-ml.so.1" : nullptr; }

session::session(const char* library) {
  // Never unloaded, so that the next session does not pay for loading it again.
  void* loaded = library == nullptr ? nullptr : dlopen(library, RTLD_LAZY | RTLD_LOCAL);
  if (loaded == nullptr) return;
#define KS_NVML_LOAD(name, ...) name##_ = reinterpret_cast<decltype(name##_)>(dlsym(loaded, #name));
  KS_NVML_FUNCTIONS(KS_NVML_LOAD)
#undef KS_NVML_LOAD
  // NVML counts its initialisations, so the program's own use of it is not disturbed.
  initialised_ = nvmlInit_v2_ != nullptr && nvmlInit_v2_() == success;
}

session::~session() { call(nvmlShutdown_); }

std::string session::driver_version() const {
  char text[driver_version_size + 1] = {};
  return call(nvmlSystemGetDriverVersion_, text, driver_version_size) ? text : "";
}

handle session::find(const device_facts& device) const {
  handle card = nullptr;
  if (call(nvmlDeviceGetHandleByUUID_, device.uuid.c_str(), &card)) return card;
  // A MIG instance has a UUID of its own, and the address of its card.
  return call(nvmlDeviceGetHandleByPciBusId_v2_, device.pci_bus_id.c_str(), &card) ? card : nullptr;
}

bool session::in_mig_mode(handle card) const {
  unsigned current = 0, pending = 0;
  return call(nvmlDeviceGetMigMode_, card, &current, &pending) && current == mig_enabled;
}

bool session::reports_links(handle card) const {
  unsigned active = 0;
  return call(nvmlDeviceGetNvLinkState_, card, 0U, &active);
}

answer session::nvlink(handle from, handle to) const {
  if (from == nullptr || to == nullptr) return answer::unknown;
  // Two devices on one card are MIG instances too, and an instance cannot use its card's links.
  if (from == to || in_mig_mode(from) || in_mig_mode(to)) return answer::no;
  unsigned status = p2p_unknown;
  if (!call(nvmlDeviceGetP2PStatus_, from, to, p2p_nvlink, &status) || status >= p2p_unknown) return answer::unknown;
  if (status == p2p_ok) return answer::yes;
  // The other statuses are kinds of "not supported". They mean no only where NVML can see the cards' links.
  return reports_links(from) && reports_links(to) ? answer::no : answer::unknown;
}

std::optional<int> session::numa_node(handle card) const {
  constexpr int word_bits = sizeof(unsigned long) * CHAR_BIT;
  constexpr unsigned words = 1024 / word_bits;  // Linux has at most 1024 nodes.
  unsigned long nodes[words] = {};
  if (card == nullptr || !call(nvmlDeviceGetMemoryAffinity_, card, words, nodes, node_scope)) return std::nullopt;
  int count = 0, node = 0;
  for (unsigned i = 0; i < words; ++i) {
    count += std::popcount(nodes[i]);
    if (nodes[i] != 0) node = static_cast<int>(i) * word_bits + std::countr_zero(nodes[i]);
  }
  // A set of several nodes does not say which one the card is on.
  return count == 1 ? std::optional(node) : std::nullopt;
}

std::optional<unsigned long long> session::throttle_reasons(handle card) const {
  unsigned long long reasons = 0;
  if (card == nullptr) return std::nullopt;
  // The second is the name that older drivers have.
  if (!call(nvmlDeviceGetCurrentClocksEventReasons_, card, &reasons) &&
      !call(nvmlDeviceGetCurrentClocksThrottleReasons_, card, &reasons)) {
    return std::nullopt;
  }
  return reasons &
         (power_cap | hardware_slowdown | software_thermal_slowdown | hardware_thermal_slowdown | power_brake);
}

}  // namespace kernelscope::nvml
