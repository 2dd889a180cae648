#pragma once

// The one place where the backend chooses between CUDA and HIP. KS_GPU(Malloc) is cudaMalloc or hipMalloc.

#if defined(KS_BACKEND_HIP)
#include <hip/hip_runtime.h>
#define KS_GPU(name) hip##name
#else
#include <cuda_runtime_api.h>
#define KS_GPU(name) cuda##name
#endif

#include "kernelscope/stream.hpp"

#if defined(KS_BACKEND_HIP)
#define KS_GRID_CONSTANT
#else
/// Lets a kernel index a parameter, or take a reference to it, without each thread copying it. Take care: nvcc 13.0
/// drops a whole loop whose start is conditionally assigned the same field of such a parameter as its bound.
#define KS_GRID_CONSTANT __grid_constant__
#endif

namespace kernelscope::gpu {

using status = KS_GPU(Error_t);
using native_stream = KS_GPU(Stream_t);

inline native_stream native(stream on) { return static_cast<native_stream>(on.handle()); }

/// Throws for a failure, with the status's name. `action` is what was being done, as in "allocating device memory".
void check(status result, const char* action);

/// For calls that may fail without harm.
inline bool succeeded(status result) {
  if (result != KS_GPU(Success)) static_cast<void>(KS_GPU(GetLastError)());
  return result == KS_GPU(Success);
}

/// Call after a launch.
inline void check_launch(const char* action) { check(KS_GPU(GetLastError)(), action); }

/// Of the current device.
int multiprocessor_count();

/// For calls that any context will do for. It lends a thread that has none one that the process has already, where the
/// runtime would make one on GPU 0.
class borrowed_context {
 public:
  borrowed_context();
  ~borrowed_context();
  borrowed_context(const borrowed_context&) = delete;
  borrowed_context& operator=(const borrowed_context&) = delete;

 private:
  bool is_borrowed_ = false;
};

/// Lets this thread make calls, such as allocation, that a capture in global mode would refuse and be spoiled by.
class relaxed_capture {
 public:
  relaxed_capture() { exchange(); }
  ~relaxed_capture() { exchange(); }
  relaxed_capture(const relaxed_capture&) = delete;
  relaxed_capture& operator=(const relaxed_capture&) = delete;

 private:
  void exchange();
  KS_GPU(StreamCaptureMode) mode_ = KS_GPU(StreamCaptureModeRelaxed);
};

}  // namespace kernelscope::gpu
