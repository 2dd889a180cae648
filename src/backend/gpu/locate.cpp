#include <iterator>

#include "backend/contexts.hpp"
#include "backend/gpu.hpp"
#include "backend/gpu/driver.hpp"
#include "backend/gpu/vendor.hpp"

namespace kernelscope::gpu {

#if defined(KS_BACKEND_HIP)

location locate(const void* pointer) {
  hipPointerAttribute_t attributes{};
  if (!succeeded(hipPointerGetAttributes(&attributes, pointer))) return {};
#if HIP_VERSION_MAJOR >= 6
  const hipMemoryType type = attributes.type;
#else
  const hipMemoryType type = attributes.memoryType;
#endif
  if (type == hipMemoryTypeDevice || attributes.isManaged != 0) return {memory_kind::device, attributes.device};
  return type == hipMemoryTypeHost ? location{memory_kind::pinned, current_device()} : location{};
}

// ROCm 5 gives no number, so all pinned allocations look alike.
std::uint64_t allocation_id(const void* pointer) { return locate(pointer).kind == memory_kind::pinned ? 1 : 0; }

#else

namespace {

/// Memory of another process may lie on a GPU that this one has never used. It is then read from where it was mapped.
int device_that_reads(const driver& cuda, CUcontext mapped_in, int lies_on) {
  if (const int mapping = cuda.device_of(mapped_in); mapping >= 0) return mapping;
  // Memory from a pool or from cuMemMap belongs to no context.
  const int current = cuda.device_of(cuda.current());
  return current >= 0 && current != lies_on && cuda.active_primary(lies_on) == nullptr ? current : lies_on;
}

}  // namespace

// The runtime's own query would start the driver and make a context.
location locate(const void* pointer) {
  const driver* cuda = driver::if_loaded();
  if (cuda == nullptr) return {};
  unsigned type = 0, managed = 0;
  int device = -1;
  CUcontext context = nullptr;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                 CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_CONTEXT};
  void* values[] = {&type, &managed, &device, static_cast<void*>(&context)};
  // An unknown pointer succeeds and leaves the type 0. A driver that was never started fails.
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  if (cuda->pointer_attributes(std::size(names), names, values, address) != CUDA_SUCCESS) return {};
  if (managed != 0) return {memory_kind::device, device};
  if (type == CU_MEMORYTYPE_DEVICE) return {memory_kind::device, device_that_reads(*cuda, context, device)};
  if (type != CU_MEMORYTYPE_HOST) return {};
  // Every GPU reads pinned memory, so this is the thread's own, if it has one.
  const int current = cuda->device_of(cuda->current());
  return {memory_kind::pinned, current >= 0 ? current : device};
}

std::uint64_t allocation_id(const void* pointer) {
  const driver* cuda = driver::if_loaded();
  unsigned long long id = 0;
  CUpointer_attribute name = CU_POINTER_ATTRIBUTE_BUFFER_ID;
  void* value = &id;
  const auto address = reinterpret_cast<CUdeviceptr>(pointer);
  return cuda != nullptr && cuda->pointer_attributes(1, &name, &value, address) == CUDA_SUCCESS ? id : 0;
}

#endif

}  // namespace kernelscope::gpu
