#pragma once

// KS_DETAIL_GPU(Malloc) is cudaMalloc or hipMalloc, by the compiler in use.

#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define KS_DETAIL_GPU(name) hip##name
#elif defined(__CUDACC__)
#include <cuda_runtime.h>
#define KS_DETAIL_GPU(name) cuda##name
#else
#error "kernelscope's .cuh headers hold device code: compile this file with nvcc or hipcc"
#endif
