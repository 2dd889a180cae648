#pragma once

#include <cstdint>

#include "kernelscope/kernel/strided_range.hpp"
#include "kernelscope/kernel/vendor.cuh"

namespace kernelscope {

/// Of the target being compiled for. One HIP program can hold targets of both sizes, so its host code sees 64, which is
/// a whole number of warps on any of them.
#if !defined(__HIP__)
inline constexpr int warp_size = 32;
#elif !defined(__HIP_DEVICE_COMPILE__)
inline constexpr int warp_size = 64;
#elif __clang_major__ < 19
inline constexpr int warp_size = __AMDGCN_WAVEFRONT_SIZE;
#elif defined(__GFX8__) || defined(__GFX9__)
inline constexpr int warp_size = 64;
#else
inline constexpr int warp_size = 32;
#endif

// Flat ids count along x first, then y, then z, which is also how threads are grouped into warps.

__device__ inline int threads_per_block() { return static_cast<int>(blockDim.x * blockDim.y * blockDim.z); }

/// Within the block.
__device__ inline int flat_thread_id() {
  return static_cast<int>((threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x);
}

__device__ inline std::uint64_t flat_block_id() {
  return std::uint64_t{blockIdx.z * gridDim.y + blockIdx.y} * gridDim.x + blockIdx.x;
}

/// Within the grid.
__device__ inline std::uint64_t global_thread_id() { return flat_block_id() * threads_per_block() + flat_thread_id(); }

__device__ inline int lane_id() { return flat_thread_id() & (warp_size - 1); }

/// Within the block.
__device__ inline int warp_id() { return static_cast<int>(static_cast<unsigned>(flat_thread_id()) / warp_size); }

namespace detail {

template <class Index>
__device__ strided_range<Index> grid_axis_range(unsigned thread, unsigned threads, unsigned block, unsigned blocks,
                                                Index count) {
  return {std::uint64_t{block} * threads + thread, std::uint64_t{blocks} * threads, count};
}

}  // namespace detail

/// This thread's share of the indices below `count`, spread over the grid's x axis. The indices have the count's type.
template <class Index>
__device__ detail::strided_range<Index> grid_range(Index count) {
  return detail::grid_axis_range(threadIdx.x, blockDim.x, blockIdx.x, gridDim.x, count);
}

template <class Index>
__device__ detail::strided_range<Index> grid_range_y(Index count) {
  return detail::grid_axis_range(threadIdx.y, blockDim.y, blockIdx.y, gridDim.y, count);
}

template <class Index>
__device__ detail::strided_range<Index> grid_range_z(Index count) {
  return detail::grid_axis_range(threadIdx.z, blockDim.z, blockIdx.z, gridDim.z, count);
}

/// This thread's share of the indices below `count`, spread over all threads of its block.
template <class Index>
__device__ detail::strided_range<Index> block_range(Index count) {
  return {static_cast<unsigned>(flat_thread_id()), static_cast<unsigned>(threads_per_block()), count};
}

}  // namespace kernelscope
