#pragma once

#include <cstdint>
#include <type_traits>

#include "backend/gpu/vendor.hpp"
#include "backend/tiling.hpp"

namespace kernelscope::gpu {

/// Elements in one 16-byte load.
template <dtype Type>
inline constexpr int vector_length = 128 / info(Type).bits;

/// Whether squares of the type's values can leave the range of `float`.
template <dtype Type>
inline constexpr bool has_wide_range = info(Type).exponent_bits == 8;

inline bool is_element_aligned(const layout& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.data) % (tensor.bits / 8) == 0;
}

__device__ inline float2 unpack_halves(std::uint32_t pair) {
#if defined(KS_BACKEND_HIP)
  return make_float2(static_cast<float>(detail::bit_cast<_Float16>(static_cast<std::uint16_t>(pair))),
                     static_cast<float>(detail::bit_cast<_Float16>(static_cast<std::uint16_t>(pair >> 16))));
#else
  float2 result;
  asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
      : "=f"(result.x), "=f"(result.y)
      : "r"(pair));
  return result;
#endif
}

/// A tile's codes, packed in registers. Every index must be known at compile time, or they move to local memory.
template <dtype Type, int Length, int GroupLength>
struct tile_values {
  static constexpr int bits = info(Type).bits;
  static constexpr int per_word = 32 / bits;
  static constexpr int group_words = GroupLength / per_word;
  using code =
      std::conditional_t<bits == 32, std::uint32_t, std::conditional_t<bits == 16, std::uint16_t, std::uint8_t>>;

  std::uint32_t words[Length / per_word];

  __device__ __forceinline__ void load_plain(const layout& tensor, std::uint32_t number) {
    load_vectors(reinterpret_cast<const code*>(tensor.data) + plain_start(number, Length, GroupLength),
                 GroupLength << row_lane_bits);
  }

  /// Positions from `count` on are zero.
  __device__ __forceinline__ void load(const layout& tensor, std::int64_t start, std::int64_t element_step,
                                       std::int64_t group_step, int count) {
    const code* source = reinterpret_cast<const code*>(tensor.data) + start;
    if (count == Length && element_step == 1) {
      if (reinterpret_cast<std::uintptr_t>(source) % 16 == 0) {
        load_vectors(source, group_step);
      } else {
        load_elements(source, 1, group_step, Length);
      }
    } else {
      load_elements(source, element_step, group_step, count);
    }
  }

  __device__ __forceinline__ float operator[](int i) const {
    const std::uint32_t word = words[i / per_word];
    if constexpr (Type == dtype::f32) {
      return __uint_as_float(word);
    } else if constexpr (Type == dtype::bf16) {
      return __uint_as_float(i % 2 == 0 ? word << 16 : word & 0xFFFF0000);
    } else if constexpr (Type == dtype::f16) {
      return i % 2 == 0 ? unpack_halves(word).x : unpack_halves(word).y;
    } else if constexpr (Type == dtype::e5m2) {
      // It is the high byte of an f16.
      const float2 pair = unpack_halves(__byte_perm(word, 0, i % 4 < 2 ? 0x1404 : 0x3424));
      return i % 2 == 0 ? pair.x : pair.y;
    } else {
      static_assert(Type == dtype::e4m3fn);
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
      std::uint32_t halves;
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<std::uint16_t>(word >> (i % 4 / 2 * 16))));
      return i % 2 == 0 ? unpack_halves(halves).x : unpack_halves(halves).y;
#else
      // Its bits, put in an f32's places, are the value over 2^(127 - 7).
      const std::uint32_t byte = word >> (i % 4 * 8), magnitude = byte & 0x7F;
      return magnitude == 0x7F ? __uint_as_float(0x7FC00000)
                               : __uint_as_float((byte & 0x80) << 24 | magnitude << 20) * 0x1p120F;
#endif
    }
  }

  /// Whether all are 0 or -0.
  __device__ __forceinline__ bool is_zero() const {
    static_assert(has_wide_range<Type>);
    std::uint32_t any = 0;
#pragma unroll
    for (const std::uint32_t word : words) any |= word;
    return (any & (bits == 32 ? 0x7FFFFFFF : 0x7FFF7FFF)) == 0;
  }

 private:
  __device__ __forceinline__ void load_vectors(const code* source, std::int64_t group_step) {
#pragma unroll
    for (int w = 0; w < Length / per_word; w += 4) {
      const uint4 vector = reinterpret_cast<const uint4*>(source + w / group_words * group_step)[w % group_words / 4];
      words[w] = vector.x, words[w + 1] = vector.y, words[w + 2] = vector.z, words[w + 3] = vector.w;
    }
  }

  __device__ __forceinline__ void load_elements(const code* source, std::int64_t element_step, std::int64_t group_step,
                                                int count) {
#pragma unroll
    for (int i = 0; i < Length; ++i) {
      const std::uint32_t value = i < count ? *source : 0;
      words[i / per_word] = i % per_word == 0 ? value : words[i / per_word] + (value << (i % per_word * bits));
      source += (i + 1) % GroupLength == 0 ? group_step - (GroupLength - 1) * element_step : element_step;
    }
  }
};

}  // namespace kernelscope::gpu
