#pragma once

// The part of NVML that is used, because not every toolkit has nvml.h. Its enumerations are `unsigned` here.
// tests/machine/nvml_declarations.cpp holds each line against the real header.

struct nvmlDevice_st;

namespace kernelscope::nvml {

using handle = nvmlDevice_st*;

inline constexpr unsigned success = 0;
inline constexpr unsigned driver_version_size = 80;
inline constexpr unsigned mig_enabled = 1;
inline constexpr unsigned node_scope = 0;
inline constexpr unsigned p2p_nvlink = 2;
inline constexpr unsigned p2p_ok = 0;
inline constexpr unsigned p2p_unknown = 6;

inline constexpr unsigned long long power_cap = 0x04;
inline constexpr unsigned long long hardware_slowdown = 0x08;
inline constexpr unsigned long long software_thermal_slowdown = 0x20;
inline constexpr unsigned long long hardware_thermal_slowdown = 0x40;
inline constexpr unsigned long long power_brake = 0x80;

}  // namespace kernelscope::nvml

// One row a function: its name, then its parameters. Each returns a status.
#define KS_NVML_FUNCTIONS(ROW)                                                         \
  ROW(nvmlInit_v2, void)                                                               \
  ROW(nvmlShutdown, void)                                                              \
  ROW(nvmlSystemGetDriverVersion, char*, unsigned)                                     \
  ROW(nvmlDeviceGetHandleByUUID, const char*, nvmlDevice_st**)                         \
  ROW(nvmlDeviceGetHandleByPciBusId_v2, const char*, nvmlDevice_st**)                  \
  ROW(nvmlDeviceGetMigMode, nvmlDevice_st*, unsigned*, unsigned*)                      \
  ROW(nvmlDeviceGetP2PStatus, nvmlDevice_st*, nvmlDevice_st*, unsigned, unsigned*)     \
  ROW(nvmlDeviceGetNvLinkState, nvmlDevice_st*, unsigned, unsigned*)                   \
  ROW(nvmlDeviceGetMemoryAffinity, nvmlDevice_st*, unsigned, unsigned long*, unsigned) \
  ROW(nvmlDeviceGetCurrentClocksEventReasons, nvmlDevice_st*, unsigned long long*)     \
  ROW(nvmlDeviceGetCurrentClocksThrottleReasons, nvmlDevice_st*, unsigned long long*)
