#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernelscope/kernel/integer.hpp"
#include "kernelscope/kernel/plain_bits.hpp"
#include "kernelscope/kernel/vendor.cuh"

namespace kernelscope {
namespace detail {

/// What the tensor memory accelerator needs without a swizzle. It costs a kernel at most this much padding after its
/// static shared memory. There is one array for all types, as arrays of different alignments start at different places.
inline constexpr std::size_t shared_alignment = 128;

extern __shared__ __attribute__((aligned(shared_alignment))) unsigned char dynamic_shared_bytes[];

template <std::size_t Alignment>
using access_word = std::conditional_t<
    Alignment >= 16, uint4,
    std::conditional_t<Alignment == 8, uint2,
                       std::conditional_t<Alignment == 4, unsigned,
                                          std::conditional_t<Alignment == 2, unsigned short, unsigned char>>>>;

}  // namespace detail

/// The block's dynamic shared memory, from the first multiple of `alignof(T)` at or after `byte_offset`.
template <class T>
__device__ T* dynamic_shared(std::size_t byte_offset = 0) {
  static_assert(alignof(T) <= detail::shared_alignment, "dynamic_shared aligns to at most 128 bytes");
  return reinterpret_cast<T*>(detail::dynamic_shared_bytes + kernelscope::round_up(byte_offset, alignof(T)));
}

/// Loads through the read-only cache, in accesses as wide as T's alignment. The address must be in global memory that
/// nothing writes while the kernel runs. On the host and on AMD cards it is an ordinary load.
template <class T>
KS_HOST_DEVICE T load_readonly(const T* address) {
  static_assert(detail::is_plain_bits<T>, "load_readonly needs a trivially copyable type");
#if defined(__CUDA_ARCH__)
  using word = detail::access_word<alignof(T)>;
  word words[sizeof(T) / sizeof(word)];
  const word* next = reinterpret_cast<const word*>(address);
#pragma unroll
  for (word& each : words) each = __ldg(next++);
  return detail::from_bytes<T>(words);
#else
  return *address;
#endif
}

}  // namespace kernelscope
