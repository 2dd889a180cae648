#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <iterator>

#include "backend/gpu.hpp"
#include "backend/gpu/vendor.hpp"

#if !defined(KS_BACKEND_HIP)
#include <cuda.h>
#endif

namespace kernelscope::gpu {

#if defined(KS_BACKEND_HIP)

location locate(const void* pointer) {
  hipPointerAttribute_t attributes{};
  if (hipPointerGetAttributes(&attributes, pointer) != hipSuccess) {
    static_cast<void>(hipGetLastError());
    return {};
  }
#if HIP_VERSION_MAJOR >= 6
  const hipMemoryType type = attributes.type;
#else
  const hipMemoryType type = attributes.memoryType;
#endif
  if (type == hipMemoryTypeDevice || attributes.isManaged != 0) return {memory_kind::device, attributes.device};
  return type == hipMemoryTypeHost ? location{memory_kind::pinned, attributes.device} : location{};
}

#else

namespace {

using pointer_query = decltype(&cuPointerGetAttributes);

unsigned long long libraries_ever_loaded() {
  unsigned long long count = 0;
  const auto read_count = [](dl_phdr_info* library, std::size_t, void* result) {
    *static_cast<unsigned long long*>(result) = library->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read_count, &count);
  return count;
}

/// The driver's query, if the process has loaded the driver. The runtime's own query would start the driver and make a
/// context. Looking for a library that is not loaded searches the disk, so that is repeated only after a new load.
pointer_query loaded_driver_query() {
  static std::atomic<pointer_query> query = nullptr;
  static std::atomic<unsigned long long> searched_at = 0;
  if (const pointer_query known = query.load()) return known;
  const unsigned long long loaded = libraries_ever_loaded();
  if (searched_at != loaded) {
    if (void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
      query = reinterpret_cast<pointer_query>(dlsym(driver, "cuPointerGetAttributes"));
    }
    searched_at = loaded;
  }
  return query;
}

}  // namespace

location locate(const void* pointer) {
  const pointer_query query = loaded_driver_query();
  if (query == nullptr) return {};
  unsigned type = 0, managed = 0;
  int device = -1;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* values[] = {&type, &managed, &device};
  // An unknown pointer succeeds and leaves the type 0. A driver that was never started fails.
  if (query(std::size(names), names, values, reinterpret_cast<CUdeviceptr>(pointer)) != CUDA_SUCCESS) return {};
  if (type == CU_MEMORYTYPE_DEVICE || managed != 0) return {memory_kind::device, device};
  return type == CU_MEMORYTYPE_HOST ? location{memory_kind::pinned, device} : location{};
}

#endif

}  // namespace kernelscope::gpu
