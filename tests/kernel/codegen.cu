// Kernels whose PTX test_compilers.py reads. It compiles them as PyTorch does, without the vendors' half operators.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernelscope/kernel.cuh"

namespace ks = kernelscope;

template <class T>
using wide = ks::aligned_vector<T, 16 / sizeof(T)>;

#define VECTOR_KERNELS(name, T)                                                                                  \
  extern "C" __global__ void vector_copy_##name(wide<T>* out, const wide<T>* in) { *out = *in; }                 \
  extern "C" __global__ void vector_maths_##name(wide<T>* out, const wide<T>* a, const wide<T>* b, unsigned n) { \
    for (auto i : ks::grid_range(n)) out[i] += ks::max(a[i], ks::load_readonly(b + i)) * 3;                      \
  }

VECTOR_KERNELS(f64, double)
VECTOR_KERNELS(f32, float)
VECTOR_KERNELS(f16, __half)
VECTOR_KERNELS(bf16, __nv_bfloat16)
VECTOR_KERNELS(own_bf16, ks::bf16)
VECTOR_KERNELS(i8, std::int8_t)

extern "C" __global__ void vector_cast(wide<__half>* out, const ks::aligned_vector<float, 8>* in) {
  *out = ks::vector_cast<__half>(*in);
}

#define DIVISION_KERNELS(name, T)                                                                \
  extern "C" __global__ void divider_##name(ks::divmod_result<T>* out, ks::divider<T> by, T n) { \
    for (auto i : ks::grid_range(n)) out[i] = {i / by, i % by};                                  \
  }                                                                                              \
  extern "C" __global__ void built_in_##name(ks::divmod_result<T>* out, T by, T n) { *out = {n / by, n % by}; }

DIVISION_KERNELS(u32, std::uint32_t)
DIVISION_KERNELS(i32, std::int32_t)
DIVISION_KERNELS(u64, std::uint64_t)
DIVISION_KERNELS(i64, std::int64_t)

extern "C" __global__ void shuffle_half(__half* out) { out[threadIdx.x] = ks::shuffle_xor(out[threadIdx.x], 1); }

extern "C" __global__ void reduce_max(float* out) {
  out[threadIdx.x] = ks::warp_reduce(out[threadIdx.x], ks::maximum{});
}
