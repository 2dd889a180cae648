// Compiles only if the library's NVML declarations agree with the real header, which test_devices.py includes first.

#include "backend/nvml_declarations.hpp"

#include <type_traits>

#if defined(NVML_API_VERSION)

namespace ours = kernelscope::nvml;

/// An enumeration travels as its underlying type.
template <class T, bool = std::is_enum_v<T>>
struct plain {
  using type = T;
};
template <class T>
struct plain<T, true> : std::underlying_type<T> {};
template <class T>
struct plain<T*, false> {
  using type = typename plain<T>::type*;
};
template <class Result, class... Parameters>
struct plain<Result(Parameters...), false> {
  using type = typename plain<Result>::type(typename plain<Parameters>::type...);
};

#define KS_SAME_SIGNATURE(name, ...) \
  static_assert(std::is_same_v<plain<decltype(name)>::type, unsigned(__VA_ARGS__)>, #name);
KS_NVML_FUNCTIONS(KS_SAME_SIGNATURE)

static_assert(std::is_same_v<ours::handle, nvmlDevice_t>);
static_assert(ours::success == NVML_SUCCESS);
static_assert(ours::driver_version_size == NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE);
static_assert(ours::mig_enabled == NVML_DEVICE_MIG_ENABLE);
static_assert(ours::node_scope == NVML_AFFINITY_SCOPE_NODE);
static_assert(ours::p2p_nvlink == NVML_P2P_CAPS_INDEX_NVLINK);
static_assert(ours::p2p_ok == NVML_P2P_STATUS_OK);
static_assert(ours::p2p_unknown == NVML_P2P_STATUS_UNKNOWN);
static_assert(ours::power_cap == nvmlClocksEventReasonSwPowerCap);
static_assert(ours::hardware_slowdown == nvmlClocksThrottleReasonHwSlowdown);
static_assert(ours::software_thermal_slowdown == nvmlClocksEventReasonSwThermalSlowdown);
static_assert(ours::hardware_thermal_slowdown == nvmlClocksThrottleReasonHwThermalSlowdown);
static_assert(ours::power_brake == nvmlClocksThrottleReasonHwPowerBrakeSlowdown);

#endif
