#pragma once

#include <cstdint>

#include "backend/gpu/vendor.hpp"
#include "backend/ring/digest.hpp"
#include "kernelscope/kernel/shuffle.cuh"

namespace kernelscope::gpu {

/// The `Block` of backend/ring/claim.hpp on a GPU.
template <unsigned Threads, unsigned FirstWorker = 0>
struct ring_block {
  static constexpr unsigned threads = Threads, first_worker = FirstWorker;
  /// Lanes that reduce together: a warp, or half of a wide one.
  static constexpr unsigned team = 32;

  __device__ unsigned index() const { return blockIdx.x; }
  __device__ unsigned count() const { return gridDim.x; }
  __device__ unsigned thread() const { return threadIdx.x; }

  /// A barrier must lie between two calls for one type, and `any`, `sum` and `flush` have one.
  template <class Value>
  __device__ Value share(const Value& value) const {
    __shared__ Value shared;
    if (threadIdx.x == 0) shared = value;
    __syncthreads();
    return shared;
  }

  __device__ std::uint64_t sum(std::uint64_t value) const {
    return reduce(value, [](std::uint64_t& into, std::uint64_t other) { into += other; });
  }

  template <class Digest>
  __device__ Digest merge(Digest value) const {
    if constexpr (first_worker == 0) {
      value = reduce(value, [](Digest& into, const Digest& other) { into.merge(other); });
    } else {
      static_assert(threads - first_worker == team, "with threads set apart, the workers cannot use a barrier");
      merge_team(value);
    }
    return value;
  }

  __device__ bool any(bool flag) const { return __syncthreads_or(flag ? 1 : 0) != 0; }

  __device__ void flush() const {
    __syncthreads();
    if (threadIdx.x == 0) __threadfence_system();
  }

  __device__ static std::uint64_t add(std::uint64_t& target, std::uint64_t amount) {
    return atomicAdd(reinterpret_cast<unsigned long long*>(&target), static_cast<unsigned long long>(amount));
  }
  __device__ static std::uint64_t load(const volatile std::uint64_t& source) { return source; }
  __device__ static void store(volatile std::uint64_t& target, std::uint64_t value) { target = value; }

  __device__ static void pause() {
#if defined(__HIP_DEVICE_COMPILE__)
    __builtin_amdgcn_s_sleep(32);
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
    __nanosleep(1000);
#endif
  }

 private:
  template <class Value>
  struct bits_of {
    unsigned words[sizeof(Value) / sizeof(unsigned)];
  };

  template <unsigned Lanes, class Value, class Merge>
  __device__ static void reduce_lanes(Value& value, Merge merge) {
    for (unsigned distance = Lanes / 2; distance > 0; distance /= 2) {
      merge(value, shuffle_xor(value, static_cast<int>(distance), team));
    }
  }

  template <class Digest>
  __device__ static void merge_team(Digest& value) {
    reduce_lanes<team>(value, [](Digest& into, const Digest& other) { into.merge(other); });
  }

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  /// These cards reduce an integer across a warp in one instruction, and floats order as integers do once flipped.
  __device__ static void merge_team(ring::basic_digest<float, std::uint32_t>& value) {
    const auto flip = [](int bits) { return bits ^ (bits >> 31 & 0x7FFFFFFF); };
    value.min = __int_as_float(flip(__reduce_min_sync(~0U, flip(__float_as_int(value.min)))));
    value.max = __int_as_float(flip(__reduce_max_sync(~0U, flip(__float_as_int(value.max)))));
    value.nans = __reduce_add_sync(~0U, value.nans);
    value.infinities = __reduce_add_sync(~0U, value.infinities);
    value.zeros = __reduce_add_sync(~0U, value.zeros);
    for (int distance = team / 2; distance > 0; distance /= 2) {
      value.sum += shuffle_xor(value.sum, distance);
      value.sum_of_squares += shuffle_xor(value.sum_of_squares, distance);
    }
  }
#endif

  template <class Value, class Merge>
  __device__ static Value reduce(Value value, Merge merge) {
    constexpr unsigned teams = threads / team;
    reduce_lanes<team>(value, merge);
    __shared__ bits_of<Value> partials[teams];
    if (threadIdx.x % team == 0) partials[threadIdx.x / team] = detail::bit_cast<bits_of<Value>>(value);
    __syncthreads();
    if (threadIdx.x < team) {
      value = detail::bit_cast<Value>(partials[threadIdx.x % teams]);
      reduce_lanes<teams>(value, merge);
    }
    return value;
  }
};

}  // namespace kernelscope::gpu
