#include "backend/contexts.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "backend/device_query.hpp"
#include "backend/gpu.hpp"
#include "backend/gpu/driver.hpp"
#include "backend/gpu/vendor.hpp"
#include "core/format.hpp"

namespace kernelscope::gpu {
namespace {

bool addresses_pageable_memory(int device) {
#if defined(KS_BACKEND_HIP)
  constexpr auto attribute = hipDeviceAttributePageableMemoryAccess;
#else
  constexpr auto attribute = cudaDevAttrPageableMemoryAccess;
#endif
  int can = 0;
  return succeeded(KS_GPU(DeviceGetAttribute)(&can, attribute, device)) && can != 0;
}

/// A stream that has failed writes no more, and host tensors must stay readable after a fault on the GPU.
void wait_unless_captured(stream on) {
  const relaxed_capture relaxed;
  auto state = KS_GPU(StreamCaptureStatusNone);
  if (!succeeded(KS_GPU(StreamIsCapturing)(native(on), &state)) || state != KS_GPU(StreamCaptureStatusNone)) return;
  succeeded(KS_GPU(StreamSynchronize)(native(on)));
}

}  // namespace

#if defined(KS_BACKEND_HIP)

int enter_device(int device) {
  const int previous = current_device();
  if (device != previous) set_current_device(device);
  return previous;
}

void leave_device(int previous) noexcept { succeeded(hipSetDevice(previous)); }

bool is_of_primary_context(stream /*on*/) { return true; }

void wait_if_pageable_is_shared(stream on) {
  int device = 0;
  if (succeeded(hipGetDevice(&device)) && addresses_pageable_memory(device)) wait_unless_captured(on);
}

// Its documentation does not promise that an executable keeps its graph's user objects.
void when_graph_is_gone(stream /*on*/, const std::function<void()>& /*call*/) {}

borrowed_context::borrowed_context() = default;
borrowed_context::~borrowed_context() = default;

#else

namespace {

/// Numbers the contexts that threads have had, since the ABI leaves `device_guard` only an int to keep one in.
class context_numbers {
 public:
  static context_numbers& all() {
    static auto& instance = *new context_numbers;  // Never destroyed: exit handlers make guards.
    return instance;
  }

  int number_of(CUcontext context) {
    const std::lock_guard lock(mutex_);
    auto found = std::ranges::find(contexts_, context);
    if (found == contexts_.end()) found = contexts_.insert(found, context);
    return static_cast<int>(found - contexts_.begin());
  }

  CUcontext at(int number) {
    const std::lock_guard lock(mutex_);
    return contexts_[number];
  }

 private:
  std::mutex mutex_;
  std::vector<CUcontext> contexts_;
};

/// The driver, after the runtime has loaded and started it, or has thrown why it cannot.
const driver& started_driver() {
  current_device();
  return *driver::if_loaded();
}

/// Of a device that the process uses: the lowest.
CUcontext any_active_primary(const driver& cuda) {
  for (int device = 0; device < count_devices(); ++device) {
    if (CUcontext context = cuda.active_primary(device)) return context;
  }
  return nullptr;
}

}  // namespace

// Not by cudaSetDevice. Going back with that would put a primary context in place of the caller's own, and make one on
// GPU 0 for a thread that had none.
int enter_device(int device) {
  const driver& cuda = started_driver();
  CUcontext previous = cuda.current();
  if (previous == nullptr || cuda.device_of(previous) != device) {
    CUcontext primary = cuda.active_primary(device);
    // A context that is made here is kept, as the runtime would keep it.
    CUresult result = primary != nullptr ? CUDA_SUCCESS : cuda.retain_primary(&primary, device);
    if (result == CUDA_SUCCESS) result = cuda.set_current(primary);
    // The runtime's statuses have the driver's numbers.
    if (result != CUDA_SUCCESS) check(static_cast<status>(result), formatted("selecting device {}", device).c_str());
  }
  return context_numbers::all().number_of(previous);
}

void leave_device(int previous) noexcept {
  const driver& cuda = *driver::if_loaded();
  CUcontext context = context_numbers::all().at(previous);
  if (cuda.current() != context) cuda.set_current(context);
}

bool is_of_primary_context(stream on) {
  const driver& cuda = *driver::if_loaded();
  CUcontext current = cuda.current(), primary = cuda.active_primary(cuda.device_of(current));
  if (cuda.stream_contexts == nullptr) return current == primary;
  // A stream of another device is a mistake, which the launch reports.
  const auto is_foreign = [&](CUstream stream) {
    CUcontext owner = nullptr;
    void* green = nullptr;
    return cuda.stream_contexts(stream, &owner, &green) == CUDA_SUCCESS && owner != primary &&
           cuda.device_of(owner) == cuda.device_of(current);
  };
  return !(current != primary && is_foreign(nullptr)) && !(on.handle() != nullptr && is_foreign(native(on)));
}

void wait_if_pageable_is_shared(stream on) {
  const driver* cuda = driver::if_loaded();
  // A thread with no context has enqueued nothing on its null stream.
  if (cuda == nullptr || (cuda->current() == nullptr && on.handle() == nullptr)) return;
  const borrowed_context borrowed;
  const int device = cuda->device_of(cuda->current());
  if (device >= 0 && addresses_pageable_memory(device)) wait_unless_captured(on);
}

void when_graph_is_gone(stream on, const std::function<void()>& call) {
  using function = std::function<void()>;
  constexpr const char* action = "attaching a trace point to its graph";
  auto state = cudaStreamCaptureStatusNone;
  cudaGraph_t graph = nullptr;
  check(cudaStreamGetCaptureInfo(native(on), &state, nullptr, &graph), action);

  auto kept = std::make_unique<function>(call);
  const auto call_once = [](void* given) { (*std::unique_ptr<function>(static_cast<function*>(given)))(); };
  cudaUserObject_t object = nullptr;
  check(cudaUserObjectCreate(&object, kept.get(), call_once, 1, cudaUserObjectNoDestructorSync), action);
  static_cast<void>(kept.release());  // NOLINT(bugprone-unused-return-value): the object owns it
  // If the graph refuses it, its reference stays ours, and the function is never called.
  succeeded(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
}

borrowed_context::borrowed_context() {
  const driver* cuda = driver::if_loaded();
  if (cuda == nullptr || cuda->current() != nullptr) return;
  CUcontext context = any_active_primary(*cuda);
  is_borrowed_ = context != nullptr && cuda->set_current(context) == CUDA_SUCCESS;
}

borrowed_context::~borrowed_context() {
  if (is_borrowed_) driver::if_loaded()->set_current(nullptr);
}

#endif

}  // namespace kernelscope::gpu
