#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/gpu.hpp"
#include "backend/gpu/vendor.hpp"
#include "backend/scratch.hpp"
#include "backend/tiling.hpp"
#include "kernelscope/kernel/integer.hpp"
#include "kernelscope/kernel/shuffle.cuh"

// The end of a reduction. Each block merges its threads' states and writes one to pinned memory, and the host merges
// those in order: no atomics and no second kernel, so the same card gives the same bits every time.

namespace kernelscope::gpu {

/// Shuffles stay within 32 lanes, which is a warp, or half of one on some AMD cards.
inline constexpr int shuffle_width = 32;

template <class State>
struct state_words {
  std::uint32_t words[sizeof(State) / 4];
};

/// Lane 0 ends with the merge of the first `lanes` lanes.
template <class State>
__device__ __forceinline__ void merge_lanes(State& state, int lanes) {
#pragma unroll 1
  for (int mask = 1; mask < lanes; mask *= 2) state.merge(shuffle_xor(state, mask, shuffle_width));
}

/// The merge of all threads' states, in shared memory. Every thread must call it, and once only for a type.
template <int Threads, class State>
__device__ __forceinline__ const State& merge_block(State state) {
  constexpr int warps = Threads / shuffle_width;
  __shared__ __align__(8) state_words<State> storage[warps];
  State* of_warp = reinterpret_cast<State*>(storage);
  merge_lanes(state, shuffle_width);
  if (threadIdx.x % shuffle_width == 0) of_warp[threadIdx.x / shuffle_width] = state;
  __syncthreads();
  if (threadIdx.x < shuffle_width) {
    state = threadIdx.x < warps ? of_warp[threadIdx.x] : State{};
    merge_lanes(state, warps);
    if (threadIdx.x == 0) of_warp[0] = state;
  }
  __syncthreads();
  return of_warp[0];
}

/// Writes the block's result from shared memory. A word from each thread crosses the bus in a few large writes.
template <class State>
__device__ __forceinline__ void store_result(const State& shared, State* results) {
  if (threadIdx.x >= sizeof(State) / 4) return;
  reinterpret_cast<std::uint32_t*>(results + blockIdx.x)[threadIdx.x] =
      reinterpret_cast<const std::uint32_t*>(&shared)[threadIdx.x];
}

/// The highest score so far, and the lowest place that has it.
template <class Score, class Place>
struct best {
  static constexpr Place nowhere = ~Place{0};

  Score score = -INFINITY;
  Place place = nowhere;

  /// For places in rising order.
  __device__ void offer(Score candidate, Place at) {
    if (candidate > score) *this = {candidate, at};
  }

  __device__ void merge(const best& other) {
    if (other.score > score || (other.score == score && other.place < place)) *this = other;
  }
};

template <class State, int Count>
struct several {
  State of[Count];

  __device__ void merge(const several& other) {
#pragma unroll
    for (int i = 0; i < Count; ++i) of[i].merge(other.of[i]);
  }
};

/// The numbers of a thread's tiles: `first`, then every `stride`-th.
struct tile_share {
  std::uint32_t first, stride;
};

/// Tiles at a row's ends are the slow ones. With an even number of warps the same few would get them all, so one rests.
__device__ inline tile_share share_of(const tiling& plan) {
  const std::uint32_t own = blockIdx.x * blockDim.x + threadIdx.x, all = gridDim.x * blockDim.x;
  const std::uint32_t working = plan.plain_tiles == 0 && plan.tiles > all ? all - shuffle_width : all;
  return {own < working ? own : ~0U, working};
}

/// The main loops only note which tile holds a best value. So many `Threads` then call this to look at each element of
/// that tile and of its warp's other tiles, whose groups interleave with it, and so to find the first such element.
template <int Threads, class Visit>
__device__ __forceinline__ void visit_warp_tiles(const tiling& plan, std::uint32_t number, const Visit& visit) {
  const std::uint32_t own = number - number % shuffle_width + threadIdx.x % shuffle_width;
  if (number == ~0U || own >= plan.tiles) return;
  const tile_place at = plan.locate(own);
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x % Threads / shuffle_width); i < plan.tile_length;
       i += Threads / shuffle_width) {
    if ((at.inside >> i & 1) != 0) visit(plan.element(at, i));
  }
}

/// Runs `kernel(arguments..., results)` on as many blocks as there is work for, up to 1,024 threads a multiprocessor.
template <class State, int Threads, class Kernel, class... Arguments>
State reduce(Kernel kernel, std::int64_t threads_wanted, stream on, const Arguments&... arguments) {
  static_assert(sizeof(State) / 4 <= Threads);
  constexpr int blocks_each = 1024 / Threads;
  std::int64_t blocks = ceil_div(threads_wanted, Threads);
  if (blocks > 1) blocks = std::min<std::int64_t>(blocks, blocks_each * multiprocessor_count());
  const scratch results(blocks * sizeof(State));
  kernel<<<static_cast<unsigned>(blocks), Threads, 0, native(on)>>>(arguments..., results.data<State>());
  check_launch("launching a reduction");
  synchronize(on);
  State total;
  for (std::int64_t block = 0; block < blocks; ++block) total.merge(results.data<State>()[block]);
  return total;
}

}  // namespace kernelscope::gpu
