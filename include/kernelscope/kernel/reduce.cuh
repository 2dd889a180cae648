#pragma once

#include <cstdint>

#include "kernelscope/kernel/aligned_vector.hpp"
#include "kernelscope/kernel/shuffle.cuh"

// The operation of a reduction must be associative and commutative. It needs no identity.

namespace kernelscope {

struct plus {
  template <class T>
  KS_HOST_DEVICE T operator()(const T& a, const T& b) const {
    return detail::number_cast<T>(detail::widen(a) + detail::widen(b));
  }
};

struct minimum {
  template <class T>
  KS_HOST_DEVICE T operator()(const T& a, const T& b) const {
    return kernelscope::min(a, b);
  }
};

struct maximum {
  template <class T>
  KS_HOST_DEVICE T operator()(const T& a, const T& b) const {
    return kernelscope::max(a, b);
  }
};

/// Every lane gets the result for its group of `width` lanes. Every lane of the warp must call it.
template <class T, class Operation = plus>
__device__ T warp_reduce(T value, Operation operation = {}, int width = warp_size) {
#pragma unroll
  for (int distance = warp_size / 2; distance > 0; distance /= 2) {
    if (distance < width) value = operation(value, kernelscope::shuffle_xor(value, distance));
  }
  return value;
}

namespace detail {

inline constexpr int most_threads_per_block = 1024;

/// Lane 0 gets the result for the first `count` lanes. Lanes from `count` on may be absent.
template <class T, class Operation>
__device__ T reduce_first_lanes(T value, Operation operation, int count) {
#pragma unroll 1
  for (int distance = 1; distance < count && distance < warp_size; distance *= 2) {
    const T other = kernelscope::shuffle_down(value, distance);
    if (lane_id() + distance < count) value = operation(value, other);
  }
  return value;
}

}  // namespace detail

/// Every thread gets the result for the block, which may have any size and shape. Every thread must call it. It holds
/// its own shared memory, and calls may follow each other with no barrier between them.
template <class T, class Operation = plus>
__device__ T block_reduce(T value, Operation operation = {}) {
  constexpr int most_warps = detail::most_threads_per_block / warp_size;
  // Bytes, because shared memory cannot hold a type that has a constructor.
  __shared__ __attribute__((aligned(alignof(T)))) unsigned char storage[(most_warps + 1) * sizeof(T)];
  T* const partials = reinterpret_cast<T*>(storage);
  // The result has a slot of its own, so the next call may write partials while slow warps still read it.
  T* const result = partials + most_warps;

  const int warps = static_cast<int>((static_cast<unsigned>(threads_per_block()) + warp_size - 1) / warp_size);
  // The compiler can see that all threads take the same side, and so spares the shuffles a test for divergence.
  if (threads_per_block() % warp_size == 0) {
    value = kernelscope::warp_reduce(value, operation);
  } else {
    value = detail::reduce_first_lanes(value, operation, threads_per_block() - warp_id() * warp_size);
  }
  if (lane_id() == 0) partials[warp_id()] = value;
  __syncthreads();
  if (warp_id() == 0) {
    value = detail::reduce_first_lanes(partials[lane_id() < warps ? lane_id() : 0], operation, warps);
    if (lane_id() == 0) *result = value;
  }
  __syncthreads();
  return *result;
}

}  // namespace kernelscope
