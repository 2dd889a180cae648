#pragma once

#include <cstdint>
#include <type_traits>

#include "backend/gpu/tile_codes.cuh"
#include "backend/statistics.hpp"

// Decodes the elements of a tile.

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

/// For f32, f16, bf16, e4m3fn and e5m2.
template <dtype Type, int Length, int GroupLength>
struct tile_values : tile_codes<info(Type).bits, Length, GroupLength> {
  static constexpr int bits = info(Type).bits;
  static constexpr int per_word = 32 / bits;

  /// One element straight from memory.
  __device__ __forceinline__ static float read(const layout& tensor, std::int64_t offset) {
    tile_values one;
    one.words[0] = one.elements(tensor)[offset];
    return one[0];
  }

  /// Whether `halves` exists.
  static constexpr bool fits_half =
      Type == dtype::f16 || Type == dtype::e5m2 || (Type == dtype::e4m3fn && converts_e4m3);

  /// Elements `i` and `i + 1`, for an even `i`, as two f16.
  __device__ __forceinline__ std::uint32_t halves(int i) const {
    std::uint32_t word = this->words[i / per_word];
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
    const std::uint32_t word = this->words[i / per_word];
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
    return (this->all_bits() & (bits == 32 ? 0x7FFFFFFF : 0x7FFF7FFF)) == 0;
  }
};

/// For all integers as wide as the signed `Type`, and with i8 for bool too.
///
/// A code with its sign bit flipped counts up from the type's lowest value. Put at the low end of a mantissa, it
/// becomes a float by one subtraction, where the conversion instructions run at an eighth of that rate.
template <dtype Type, int Length, int GroupLength>
struct tile_integers : tile_codes<info(Type).bits, Length, GroupLength> {
  static constexpr int bits = info(Type).bits;

  /// The sign bits of a word, if the type has any.
  std::uint32_t signs = 0;

  /// Call after loading. Every true bool becomes 1.
  __device__ __forceinline__ void interpret_as(dtype type) {
    signs = type != Type ? 0 : bits == 8 ? 0x80808080 : bits == 16 ? 0x80008000 : 0x80000000;
    if (bits != 8 || type != dtype::boolean) return;
    constexpr std::uint32_t low_seven = 0x7F7F7F7F, lowest = 0x01010101;
    if ((this->all_bits() & ~lowest) == 0) return;
#pragma unroll
    for (int w = 0; w < this->word_count; ++w) {
      std::uint32_t& word = this->words[w];
      word = (((word & low_seven) + low_seven) | word) >> 7 & lowest;
    }
  }

  /// One element straight from memory.
  __device__ __forceinline__ static exact_value read(const layout& tensor, std::int64_t offset) {
    const std::uint64_t code = tile_integers::elements(tensor)[offset];
    if (bits == 8 && tensor.type == dtype::boolean) return {code != 0 ? 1.0 : 0.0};
    return tensor.type == Type ? exact_value_of(Type, code) : exact_value_of(dtype::u64, code);
  }

  /// A float up to 16 bits, a double for 32, and else two doubles.
  __device__ __forceinline__ auto operator[](int i) const {
    constexpr std::uint32_t unit_of_float = 0x4B000000;   // 2^23
    constexpr std::uint32_t unit_of_double = 0x43300000;  // The upper word of 2^52
    const auto join = [](std::uint32_t upper, std::uint32_t lower) {
      return detail::bit_cast<double>(std::uint64_t{upper} << 32 | lower);
    };
    if constexpr (bits <= 16) {
      const unsigned to_low_end = bits == 8 ? 0x7540 + i % 4 : i % 2 == 0 ? 0x7510 : 0x7532;
      const std::uint32_t flipped = this->words[i * bits / 32] ^ signs;
      return __uint_as_float(__byte_perm(flipped, unit_of_float, to_low_end)) -
             __uint_as_float(unit_of_float | signs >> (32 - bits));
    } else if constexpr (bits == 32) {
      return join(unit_of_double, this->words[i] ^ signs) - join(unit_of_double, signs);
    } else {
      constexpr std::uint32_t upper_unit = unit_of_double + (32 << 20);  // 2^84
      return exact_value{join(upper_unit, this->words[2 * i + 1] ^ signs) - join(upper_unit, signs),
                         join(unit_of_double, this->words[2 * i]) - join(unit_of_double, 0)};
    }
  }
};

}  // namespace kernelscope::gpu
