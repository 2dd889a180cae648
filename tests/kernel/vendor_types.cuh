#pragma once

#if defined(__HIP__)
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>
using vendor_bf16 = hip_bfloat16;
#else
#include <cuda_bf16.h>
#include <cuda_fp16.h>
using vendor_bf16 = __nv_bfloat16;
#endif
