#pragma once

#if !defined(KS_BACKEND_HIP)
#include <cuda.h>

// CUDA's driver, for what the runtime cannot say, or cannot say without making a context.

namespace kernelscope::gpu {

struct driver {
  decltype(&cuPointerGetAttributes) pointer_attributes;
  decltype(&cuCtxGetCurrent) get_current;
  decltype(&cuCtxSetCurrent) set_current;
  decltype(&cuCtxPushCurrent) push;
  decltype(&cuCtxPopCurrent) pop;
  decltype(&cuCtxGetDevice) get_device;
  decltype(&cuDevicePrimaryCtxGetState) primary_state;
  decltype(&cuDevicePrimaryCtxRetain) retain_primary;
  decltype(&cuDevicePrimaryCtxRelease) release_primary;
  /// Gives a green context as its primary one and itself. Null before CUDA 12.5.
  CUresult (*stream_contexts)(CUstream, CUcontext*, void**);

  /// Null until something else in the process has loaded the driver.
  static const driver* if_loaded();

  /// Null if the thread has none.
  CUcontext current() const;
  /// -1 for null.
  int device_of(CUcontext context) const;
  /// Null unless the process has made it.
  CUcontext active_primary(int device) const;
};

}  // namespace kernelscope::gpu
#endif
