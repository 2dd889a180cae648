#pragma once

#include <cstdint>
#include <type_traits>

#include "backend/gpu/vendor.hpp"
#include "backend/tiling.hpp"

namespace kernelscope::gpu {

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
inline constexpr bool converts_e4m3 = true;
#else
inline constexpr bool converts_e4m3 = false;
#endif

/// Elements in one 16-byte load.
template <dtype Type>
inline constexpr int vector_length = 128 / info(Type).bits;

/// Whether squares of the type's values can leave the range of `float`.
template <dtype Type>
inline constexpr bool has_wide_range = info(Type).exponent_bits == 8;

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

/// Marks the line to leave the cache first, which was worth two points of bandwidth. Prefetching each next tile cost
/// ten.
__device__ __forceinline__ uint4 load_once(const uint4* address) {
#if defined(__CUDA_ARCH__)
  return __ldcs(address);
#else
  return *address;
#endif
}

/// Starts a warp's plain tiles on their way to the L2 cache.
__device__ __forceinline__ void prefetch_plain([[maybe_unused]] const layout& tensor,
                                               [[maybe_unused]] std::uint32_t number,
                                               [[maybe_unused]] const tiling& plan) {
#if defined(__CUDA_ARCH__)
  asm volatile(
      "prefetch.global.L2 [%0];" ::"l"(tensor.data + std::int64_t{number} * (plan.tile_length * tensor.bits / 8)));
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

  using mask = std::conditional_t<(Length > 32), std::uint64_t, std::uint32_t>;
  static constexpr auto whole = static_cast<mask>(detail::low_bits(Length));

  __device__ __forceinline__ void load_plain(const layout& tensor, std::uint32_t number) {
    load_vectors(elements(tensor) + plain_start(number, Length, GroupLength), GroupLength << row_lane_bits, whole);
  }

  /// Positions outside the tensor are zero.
  __device__ __forceinline__ void load(const layout& tensor, std::int64_t start, int element_step, int group_step,
                                       mask inside) {
    const code* source = elements(tensor) + start;
    // A bit at the start of each group, and then groups that are all in or all out.
    constexpr auto group_ones = static_cast<mask>(detail::low_bits(GroupLength));
    const bool whole_groups = (inside & whole / group_ones) * group_ones == inside;
    if (element_step == 1 && whole_groups && reinterpret_cast<std::uintptr_t>(source) % 16 == 0) {
      load_vectors(source, group_step, inside);
    } else if (inside == whole && element_step == 1) {
      load_elements(source, 1, group_step, whole);
    } else if (inside == whole) {
      load_elements(source, element_step, group_step, whole);
    } else {
      load_elements(source, element_step, group_step, inside);
    }
  }

  /// The same for a patch.
  __device__ __forceinline__ void load_patch(const layout& tensor, std::int64_t start, int element_step, int group_step,
                                             mask inside) {
    const code* source = elements(tensor) + start;
    const auto is_aligned = [&](int step, unsigned bytes) {
      return (reinterpret_cast<std::uintptr_t>(source) | static_cast<unsigned>(step) * sizeof(code)) % bytes == 0;
    };
    if (inside == whole && element_step == 1 && is_aligned(group_step, sizeof(uint4))) {
      load_vectors(source, group_step, whole);
    } else if (inside == whole && group_step == 1 && is_aligned(element_step, sizeof(column))) {
      load_columns(source, element_step);
    } else {
      load_elements(source, element_step, group_step, inside);
    }
  }

  /// One element straight from memory.
  __device__ __forceinline__ static float read(const layout& tensor, std::int64_t offset) {
    tile_values one;
    one.words[0] = elements(tensor)[offset];
    return one[0];
  }

  /// Whether `halves` exists.
  static constexpr bool fits_half =
      Type == dtype::f16 || Type == dtype::e5m2 || (Type == dtype::e4m3fn && converts_e4m3);

  /// Elements `i` and `i + 1`, for an even `i`, as two f16.
  __device__ __forceinline__ std::uint32_t halves(int i) const {
    std::uint32_t word = words[i / per_word];
    if constexpr (Type == dtype::e5m2) word = __byte_perm(word, 0, i % 4 == 0 ? 0x1404 : 0x3424);
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    // Split like this, the upper half needs no shift.
    if constexpr (Type == dtype::e4m3fn) {
      std::uint16_t codes[2];
      asm("mov.b32 {%0, %1}, %2;" : "=h"(codes[0]), "=h"(codes[1]) : "r"(word));
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(codes[i % 4 / 2]));
    }
#endif
    return word;
  }

  __device__ __forceinline__ float operator[](int i) const {
    const std::uint32_t word = words[i / per_word];
    if constexpr (fits_half) {
      const float2 pair = unpack_halves(halves(i - i % 2));
      return i % 2 == 0 ? pair.x : pair.y;
    } else if constexpr (Type == dtype::e4m3fn) {
      // Its bits, put in an f32's places, are the value over 2^(127 - 7).
      const std::uint32_t byte = word >> (i % 4 * 8), magnitude = byte & 0x7F;
      return magnitude == 0x7F ? NAN : __uint_as_float((byte & 0x80) << 24 | magnitude << 20) * 0x1p120F;
    } else {
      return __uint_as_float(Type == dtype::f32 ? word : i % 2 == 0 ? word << 16 : word & 0xFFFF0000);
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
  static constexpr int groups = Length / GroupLength;

  /// The same element of each group.
  struct alignas(groups * sizeof(code)) column {
    code of[groups];
  };

  __device__ static const code* elements(const layout& tensor) { return reinterpret_cast<const code*>(tensor.data); }

  /// The codes of a word must come in rising order.
  __device__ __forceinline__ void put(int i, std::uint32_t value) {
    words[i / per_word] = i % per_word == 0 ? value : words[i / per_word] + (value << (i % per_word * bits));
  }

  __device__ __forceinline__ void load_vectors(const code* source, int group_step, mask inside) {
#pragma unroll
    for (int w = 0; w < Length / per_word; w += 4) {
      const auto* group = reinterpret_cast<const uint4*>(source + std::int64_t{group_step} * (w / group_words));
      const uint4 vector =
          (inside >> (w * per_word) & 1) != 0 ? load_once(group + w % group_words / 4) : make_uint4(0, 0, 0, 0);
      words[w] = vector.x, words[w + 1] = vector.y, words[w + 2] = vector.z, words[w + 3] = vector.w;
    }
  }

  __device__ __forceinline__ void load_columns(const code* source, int element_step) {
#pragma unroll
    for (int i = 0; i < GroupLength; ++i) {
      const column codes = *reinterpret_cast<const column*>(source + static_cast<std::int64_t>(element_step) * i);
#pragma unroll
      for (int group = 0; group < groups; ++group) put(group * GroupLength + i, codes.of[group]);
    }
  }

  __device__ __forceinline__ void load_elements(const code* source, int element_step, int group_step, mask inside) {
#pragma unroll
    for (int i = 0; i < Length; ++i) {
      const code* group = source + static_cast<std::int64_t>(group_step) * (i / GroupLength);
      put(i, (inside >> i & 1) != 0 ? group[static_cast<std::int64_t>(element_step) * (i % GroupLength)] : 0);
    }
  }
};

}  // namespace kernelscope::gpu
