#include "backend/device_query.hpp"

#include "backend/gpu/vendor.hpp"
#include "core/format.hpp"

namespace kernelscope::gpu {
namespace {

std::string uuid_text(const char (&bytes)[16]) {
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    text += formatted("{:02x}", static_cast<unsigned char>(bytes[i]));
  }
  return text;
}

#if defined(KS_BACKEND_HIP)

using properties = hipDeviceProp_t;
constexpr auto clock_attribute = hipDeviceAttributeClockRate;
constexpr auto memory_clock_attribute = hipDeviceAttributeMemoryClockRate;

void add_vendor_facts(const properties& given, device_facts& facts) {
  const std::string target = given.gcnArchName;  // Features follow the name: "gfx90a:sramecc+:xnack-".
  facts.architecture = target.substr(0, target.find(':'));
  facts.shared_memory_per_block = given.sharedMemPerBlock;
  hipUUID uuid{};
  if (succeeded(hipDeviceGetUuid(&uuid, facts.index))) facts.uuid = uuid_text(uuid.bytes);
}

std::string version_text(int version) { return formatted("{}.{}", version / 10'000'000, version / 100'000 % 100); }

answer fast_link(int from, int to) {
  constexpr std::uint32_t xgmi = 4;  // HSA_AMD_LINK_INFO_TYPE_XGMI
  std::uint32_t type = 0, hops = 0;
  if (!succeeded(hipExtGetLinkTypeAndHopCount(from, to, &type, &hops))) return answer::unknown;
  return type == xgmi ? answer::yes : answer::no;
}

constexpr bool has_nvml = false;

#else

using properties = cudaDeviceProp;
constexpr auto clock_attribute = cudaDevAttrClockRate;
constexpr auto memory_clock_attribute = cudaDevAttrMemoryClockRate;

void add_vendor_facts(const properties& given, device_facts& facts) {
  facts.architecture = formatted("sm_{}{}", given.major, given.minor);
  facts.shared_memory_per_block = given.sharedMemPerBlockOptin;
  facts.uuid = uuid_text(given.uuid.bytes);
}

std::string version_text(int version) { return formatted("{}.{}", version / 1000, version % 1000 / 10); }

answer fast_link(int, int) { return answer::unknown; }

constexpr bool has_nvml = true;

#endif

double hertz(decltype(clock_attribute) attribute, int device) {
  int kilohertz = 0;
  return succeeded(KS_GPU(DeviceGetAttribute)(&kilohertz, attribute, device)) ? kilohertz * 1e3 : 0;
}

}  // namespace

int count_devices() {
  int count = 0;
  return succeeded(KS_GPU(GetDeviceCount)(&count)) ? count : 0;
}

device_facts query_facts(int device) {
  properties given{};
  check(KS_GPU(GetDeviceProperties)(&given, device), "asking for a device's properties");
  device_facts facts;
  facts.index = device;
  facts.name = given.name;
  facts.pci_bus_id = formatted("{:08X}:{:02X}:{:02X}.0", given.pciDomainID, given.pciBusID, given.pciDeviceID);
  facts.multiprocessors = given.multiProcessorCount;
  facts.warp_size = given.warpSize;
  facts.l2_bytes = static_cast<std::size_t>(given.l2CacheSize);
  facts.unified_memory = given.integrated != 0;
  facts.clock_hz = hertz(clock_attribute, device);
  // The memory moves data on both edges of the clock that is reported.
  const double bandwidth = 2 * hertz(memory_clock_attribute, device) * given.memoryBusWidth / 8;
  if (bandwidth > 0) facts.peak_bandwidth = bandwidth;
  add_vendor_facts(given, facts);
  return facts;
}

memory_info query_memory() {
  const relaxed_capture relaxed;
  memory_info memory;
  check(KS_GPU(MemGetInfo)(&memory.free_bytes, &memory.total_bytes), "asking for free memory");
  return memory;
}

priority_range query_priorities() {
  priority_range range;
  check(KS_GPU(DeviceGetStreamPriorityRange)(&range.least, &range.greatest), "asking for stream priorities");
  return range;
}

version_info query_versions() {
  version_info versions;
  int number = 0;
  // With no driver, CUDA's call succeeds and gives 0.
  if (succeeded(KS_GPU(DriverGetVersion)(&number)) && number > 0) versions.driver_api = version_text(number);
#if defined(KS_BACKEND_HIP)
  versions.runtime = version_text(HIP_VERSION);
#else
  versions.runtime = version_text(CUDART_VERSION);
#endif
  return versions;
}

connection query_connection(int from, int to) {
  connection result;
  int reachable = 0;
  if (succeeded(KS_GPU(DeviceCanAccessPeer)(&reachable, from, to))) {
    result.peer_access = reachable != 0 ? answer::yes : answer::no;
  }
  result.nvlink = fast_link(from, to);
  return result;
}

bool uses_nvml() { return has_nvml; }

}  // namespace kernelscope::gpu
