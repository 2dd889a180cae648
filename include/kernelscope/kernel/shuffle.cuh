#pragma once

#include <cstdint>

#include "kernelscope/kernel/plain_bits.hpp"
#include "kernelscope/kernel/thread.cuh"

// Shuffles move the bits of any trivially copyable value. `width`, a power of two, splits the warp into groups that
// number their lanes from 0. Every lane in `lanes` must make the call. AMD's warps run in step, and ignore `lanes`.

#if defined(__HIP__)
#define KS_DETAIL_SHUFFLE(name, lanes, ...) (static_cast<void>(lanes), name(__VA_ARGS__))
#else
#define KS_DETAIL_SHUFFLE(name, lanes, ...) name##_sync(static_cast<unsigned>(lanes), __VA_ARGS__)
#endif

namespace kernelscope {

inline constexpr std::uint64_t all_lanes = ~std::uint64_t{0};

namespace detail {

template <class T, class Move>
__device__ T move_words(const T& value, Move move) {
  static_assert(is_plain_bits<T>, "a shuffle needs a trivially copyable type");
  unsigned words[(sizeof(T) + 3) / 4] = {};
  __builtin_memcpy(words, static_cast<const void*>(&value), sizeof(T));
#pragma unroll
  for (unsigned& word : words) word = move(word);
  return from_bytes<T>(words);
}

}  // namespace detail

template <class T>
__device__ T shuffle(T value, int source_lane, int width = warp_size, std::uint64_t lanes = all_lanes) {
  // ROCm 5 does not wrap the lane into its group, as CUDA does.
  const int lane = source_lane & (width - 1);
  return detail::move_words(value, [=](unsigned word) { return KS_DETAIL_SHUFFLE(__shfl, lanes, word, lane, width); });
}

/// From `delta` lanes below. The lowest `delta` lanes of a group keep their own value.
template <class T>
__device__ T shuffle_up(T value, int delta, int width = warp_size, std::uint64_t lanes = all_lanes) {
  return detail::move_words(value,
                            [=](unsigned word) { return KS_DETAIL_SHUFFLE(__shfl_up, lanes, word, delta, width); });
}

/// From `delta` lanes above. The highest `delta` lanes of a group keep their own value.
template <class T>
__device__ T shuffle_down(T value, int delta, int width = warp_size, std::uint64_t lanes = all_lanes) {
  return detail::move_words(value,
                            [=](unsigned word) { return KS_DETAIL_SHUFFLE(__shfl_down, lanes, word, delta, width); });
}

template <class T>
__device__ T shuffle_xor(T value, int bits, int width = warp_size, std::uint64_t lanes = all_lanes) {
  return detail::move_words(value,
                            [=](unsigned word) { return KS_DETAIL_SHUFFLE(__shfl_xor, lanes, word, bits, width); });
}

}  // namespace kernelscope

#undef KS_DETAIL_SHUFFLE
