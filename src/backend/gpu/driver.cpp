#include "backend/gpu/driver.hpp"

#if !defined(KS_BACKEND_HIP)
#include <dlfcn.h>
#include <link.h>

#include <atomic>

namespace kernelscope::gpu {
namespace {

unsigned long long libraries_ever_loaded() {
  unsigned long long count = 0;
  const auto read_count = [](dl_phdr_info* library, std::size_t, void* result) {
    *static_cast<unsigned long long*>(result) = library->dlpi_adds;
    return 1;
  };
  dl_iterate_phdr(read_count, &count);
  return count;
}

driver functions_of(void* library) {
  driver found{};
  const auto look_up = [library]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
  };
  look_up(found.pointer_attributes, "cuPointerGetAttributes");
  look_up(found.get_current, "cuCtxGetCurrent");
  look_up(found.set_current, "cuCtxSetCurrent");
  look_up(found.push, "cuCtxPushCurrent_v2");
  look_up(found.pop, "cuCtxPopCurrent_v2");
  look_up(found.get_device, "cuCtxGetDevice");
  look_up(found.primary_state, "cuDevicePrimaryCtxGetState");
  look_up(found.retain_primary, "cuDevicePrimaryCtxRetain");
  look_up(found.release_primary, "cuDevicePrimaryCtxRelease_v2");
  look_up(found.stream_contexts, "cuStreamGetCtx_v2");
  return found;
}

}  // namespace

const driver* driver::if_loaded() {
  static std::atomic<const driver*> known = nullptr;
  // Looking for a library that is not loaded searches the disk, so that is repeated only after a new load.
  static std::atomic<unsigned long long> searched_at = 0;
  if (const driver* found = known.load()) return found;
  const unsigned long long loaded = libraries_ever_loaded();
  if (searched_at != loaded) {
    if (void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
      static const driver functions = functions_of(library);
      known = &functions;
    }
    searched_at = loaded;
  }
  return known;
}

CUcontext driver::current() const {
  CUcontext context = nullptr;
  return get_current(&context) == CUDA_SUCCESS ? context : nullptr;
}

int driver::device_of(CUcontext context) const {
  const bool is_current = context == current();
  if (context == nullptr || (!is_current && push(context) != CUDA_SUCCESS)) return -1;
  CUdevice device = -1;
  const bool answered = get_device(&device) == CUDA_SUCCESS;
  if (!is_current) pop(&context);
  return answered ? device : -1;
}

CUcontext driver::active_primary(int device) const {
  unsigned flags = 0;
  int active = 0;
  CUcontext context = nullptr;
  if (primary_state(device, &flags, &active) != CUDA_SUCCESS || active == 0) return nullptr;
  if (retain_primary(&context, device) != CUDA_SUCCESS) return nullptr;
  release_primary(device);
  return context;
}

}  // namespace kernelscope::gpu
#endif
