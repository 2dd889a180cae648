#pragma once

#include <cstdint>

#include "backend/gpu.hpp"
#include "backend/gpu/vendor.hpp"
#include "backend/scratch.hpp"

// The end of a reduction. Each block merges its threads' states and writes one to pinned memory, and the host merges
// those in order: no atomics and no second kernel, so the same card gives the same bits every time.

#if defined(KS_BACKEND_HIP)
#define KS_GRID_CONSTANT
#else
/// Lets a kernel pass a parameter by reference without each thread copying it.
#define KS_GRID_CONSTANT __grid_constant__
#endif

namespace kernelscope::gpu {

inline constexpr int reduce_threads = 256;
/// Shuffles stay within 32 lanes, which is a warp, or half of one on some AMD cards.
inline constexpr int shuffle_width = 32;

__device__ inline std::uint32_t from_lane_xor(std::uint32_t word, int mask) {
#if defined(KS_BACKEND_HIP)
  return __shfl_xor(word, mask, shuffle_width);
#else
  return __shfl_xor_sync(0xFFFFFFFF, word, mask);
#endif
}

__device__ inline float warp_largest(float value) {
  for (int mask = 1; mask < shuffle_width; mask *= 2) {
    value = fmaxf(value, __uint_as_float(from_lane_xor(__float_as_uint(value), mask)));
  }
  return value;
}

template <class State>
struct state_words {
  std::uint32_t words[sizeof(State) / 4];
};

/// Lane 0 ends with the merge of the first `lanes` lanes.
template <class State>
__device__ __forceinline__ void merge_lanes(State& state, int lanes) {
#pragma unroll 1
  for (int mask = 1; mask < lanes; mask *= 2) {
    auto other = detail::bit_cast<state_words<State>>(state);
#pragma unroll
    for (std::uint32_t& word : other.words) word = from_lane_xor(word, mask);
    state.merge(detail::bit_cast<State>(other));
  }
}

/// Every thread of the block must call it. Not inlined, so that all kernels share one copy and its registers.
template <class State>
__device__ __noinline__ void store_block_state(const State& thread_state, State* results) {
  constexpr int warps = reduce_threads / shuffle_width;
  __shared__ state_words<State> of_warp[warps];
  State state = thread_state;
  merge_lanes(state, shuffle_width);
  if (threadIdx.x % shuffle_width == 0)
    of_warp[threadIdx.x / shuffle_width] = detail::bit_cast<state_words<State>>(state);
  __syncthreads();
  if (threadIdx.x < shuffle_width) {
    state = detail::bit_cast<State>(of_warp[threadIdx.x % warps]);
    merge_lanes(state, warps);
  }
  __syncthreads();
  if (threadIdx.x == 0) of_warp[0] = detail::bit_cast<state_words<State>>(state);
  __syncthreads();
  // A word from each thread crosses the bus in a few large writes, not many small ones.
  constexpr unsigned words = sizeof(State) / 4;
  static_assert(words <= reduce_threads);
  if (threadIdx.x < words)
    reinterpret_cast<std::uint32_t*>(results + blockIdx.x)[threadIdx.x] = of_warp[0].words[threadIdx.x];
}

__device__ inline std::uint32_t first_tile() { return blockIdx.x * reduce_threads + threadIdx.x; }
__device__ inline std::uint32_t tile_stride() { return gridDim.x * reduce_threads; }

/// The range of a thread's tiles in which some need the exact path. They wait for a second loop, because a call inside
/// the first would make it spill its registers.
struct deferred_tiles {
  std::uint32_t first = ~0U, last = 0;

  __device__ void add(std::uint32_t number) { *this = {number < first ? number : first, number}; }
};

/// The best value that a thread has met, and the first of its tiles that holds it.
struct best_tile {
  float value;
  std::uint32_t number = 0;

  __device__ void offer(float candidate, std::uint32_t tile_number) {
    if (candidate > value) *this = {candidate, tile_number};
  }
};

/// Runs `kernel(arguments..., results)` on as many blocks as there is work for and the card holds at once.
template <class State, class Kernel, class... Arguments>
State reduce(Kernel kernel, std::int64_t threads_wanted, stream on, const Arguments&... arguments) {
  std::int64_t blocks = (threads_wanted + reduce_threads - 1) / reduce_threads;
  if (blocks > 1) {
    int resident = 0;
    check(KS_GPU(OccupancyMaxActiveBlocksPerMultiprocessor)(&resident, kernel, reduce_threads, 0),
          "sizing a reduction");
    const std::int64_t most = std::int64_t{resident} * multiprocessor_count();
    blocks = blocks < most ? blocks : most;
  }
  const scratch results(blocks * sizeof(State));
  kernel<<<static_cast<unsigned>(blocks), reduce_threads, 0, native(on)>>>(arguments..., results.data<State>());
  check_launch("launching a reduction");
  synchronize(on);
  State total;
  for (std::int64_t block = 0; block < blocks; ++block) total.merge(results.data<State>()[block]);
  return total;
}

}  // namespace kernelscope::gpu
