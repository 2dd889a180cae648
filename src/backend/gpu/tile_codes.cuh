#pragma once

#include <cstdint>
#include <type_traits>

#include "backend/elementwise_ops/code_group.hpp"
#include "backend/gpu/vendor.hpp"
#include "backend/tiling.hpp"

// Loads a tile from memory into registers.

namespace kernelscope::gpu {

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

__device__ __forceinline__ int count_bits(std::uint32_t bits) { return static_cast<int>(__popc(bits)); }
__device__ __forceinline__ int count_bits(std::uint64_t bits) { return static_cast<int>(__popcll(bits)); }
__device__ __forceinline__ int lowest_bit(std::uint64_t bits) {
  return static_cast<int>(__ffsll(static_cast<unsigned long long>(bits))) - 1;
}

/// Has the compiler finish a value here, and forget how it came about. It would otherwise put work off, or keep what it
/// has computed for later, and spill a whole tile of operands for that.
template <class Value>
__device__ __forceinline__ void materialize([[maybe_unused]] Value& value) {
#if defined(__CUDA_ARCH__)
  if constexpr (std::is_same_v<Value, float>) {
    asm volatile("" : "+f"(value));
  } else if constexpr (sizeof(Value) == 4) {
    asm volatile("" : "+r"(value));
  } else {
    asm volatile("" : "+l"(value));
  }
#endif
}

template <class... Values>
__device__ __forceinline__ void materialize_each(Values&... values) {
  (materialize(values), ...);
}

/// A bit for each position of a tile.
template <int Length>
using tile_mask = std::conditional_t<(Length > 32), std::uint64_t, std::uint32_t>;

/// Builds a mask a word at a time. On 64 bits, the compiler keeps every condition until the end.
template <int Length>
class mask_builder {
 public:
  __device__ __forceinline__ void mark(int i, bool condition) {
    if (condition) words_[i / 32] |= 1U << i % 32;
    materialize(words_[i / 32]);
  }

  __device__ __forceinline__ tile_mask<Length> mask() const {
    return static_cast<tile_mask<Length>>(std::uint64_t{words_[1]} << 32 | words_[0]);
  }

 private:
  std::uint32_t words_[2] = {};
};

/// A tile's codes, packed in registers. Every index must be known at compile time, or they move to local memory.
template <int Bits, int Length, int GroupLength>
struct tile_codes {
  static constexpr int word_count = Length * Bits / 32;
  using code = elementwise_ops::unsigned_for<Bits>;
  using mask = tile_mask<Length>;
  static constexpr auto whole = static_cast<mask>(detail::low_bits(Length));

  std::uint32_t words[word_count];

  __device__ static const code* elements(const layout& tensor) { return reinterpret_cast<const code*>(tensor.data); }

  __device__ __forceinline__ void load_plain(const layout& tensor, std::uint32_t number) {
    load_vectors(elements(tensor) + plain_start(number, Length, GroupLength), GroupLength << row_lane_bits, whole);
  }

  /// Positions outside the tensor are zero, and their memory is not read.
  __device__ __forceinline__ void load(const layout& tensor, std::int64_t start, int element_step, int group_step,
                                       mask inside) {
    const code* source = elements(tensor) + start;
    const bool has_vectors = element_step == 1 && is_aligned(source, group_step, sizeof(uint4));
    if (inside == whole && has_vectors) return load_vectors(source, group_step, whole);
    if (inside == whole) return load_elements(source, element_step, group_step);
    const mask in_vectors = has_vectors ? whole_groups(inside) : 0;
    load_vectors(source, group_step, in_vectors);
    add_ragged_groups(source, element_step, group_step, inside & ~in_vectors);
  }

  /// The same for a tensor that may be stored transposed against the tiles.
  __device__ __forceinline__ void load_either_way(const layout& tensor, std::int64_t start, int element_step,
                                                  int group_step, mask inside) {
    const code* source = elements(tensor) + start;
    if (group_step == 1 && inside == whole && is_aligned(source, element_step, sizeof(column))) {
      load_columns(source, element_step);
    } else {
      load(tensor, start, element_step, group_step, inside);
    }
  }

  __device__ __forceinline__ code code_at(int i) const {
    if constexpr (Bits == 64) {
      return std::uint64_t{words[2 * i + 1]} << 32 | words[2 * i];
    } else {
      return static_cast<code>(words[i * Bits / 32] >> i * Bits % 32);
    }
  }

  /// Puts zeros in some positions.
  __device__ __forceinline__ void clear(mask positions) {
    static_assert(Bits <= 32);
    constexpr int per_word = 32 / Bits;
    constexpr auto code_ones = static_cast<std::uint32_t>(detail::low_bits(Bits));
    // A product with this takes bit k of a few to the lowest bit of code k, among others.
    constexpr std::uint32_t spread = Bits == 8 ? 0x00204081 : Bits == 16 ? 0x8001 : 1;
#pragma unroll
    for (int w = 0; w < word_count; ++w) {
      const auto own = static_cast<std::uint32_t>(positions >> w * per_word) & ((1U << per_word) - 1);
      words[w] &= ~((own * spread & ~0U / code_ones) * code_ones);
    }
  }

  /// Those that are set in any word.
  __device__ __forceinline__ std::uint32_t all_bits() const {
    std::uint32_t any = 0;
#pragma unroll
    for (int w = 0; w < word_count; ++w) any |= words[w];
    return any;
  }

  /// The positions that hold a code.
  __device__ __forceinline__ mask find(code wanted) const {
    mask_builder<Length> found;
#pragma unroll
    for (int i = 0; i < Length; ++i) found.mark(i, code_at(i) == wanted);
    return found.mask();
  }

  /// The compiler would otherwise keep the values that one pass over the tile has decoded for the next, by spilling.
  __device__ __forceinline__ void decode_afresh() {
#pragma unroll
    for (int w = 0; w < word_count; ++w) materialize(words[w]);
  }

 protected:
  /// The codes of a word must come in rising order.
  __device__ __forceinline__ static void put(std::uint32_t* packed, int i, code value) {
    if constexpr (Bits == 64) {
      packed[2 * i] = static_cast<std::uint32_t>(value);
      packed[2 * i + 1] = static_cast<std::uint32_t>(value >> 32);
    } else {
      const int word = i * Bits / 32, shift = i * Bits % 32;
      packed[word] = shift == 0 ? value : packed[word] + (std::uint32_t{value} << shift);
    }
  }

 private:
  static constexpr int groups = Length / GroupLength;
  static constexpr int group_words = word_count / groups;
  static constexpr auto group_ones = static_cast<mask>(detail::low_bits(GroupLength));

  /// The same element of each group.
  struct alignas(groups * sizeof(code)) column {
    code of[groups];
  };

  __device__ __forceinline__ static bool is_aligned(const code* source, int step, unsigned bytes) {
    return (reinterpret_cast<std::uintptr_t>(source) | static_cast<unsigned>(step) * sizeof(code)) % bytes == 0;
  }

  __device__ __forceinline__ static mask whole_groups(mask inside) {
    mask result = 0;
#pragma unroll
    for (int first = 0; first < Length; first += GroupLength) {
      if ((inside >> first & group_ones) == group_ones) result |= group_ones << first;
    }
    return result;
  }

  __device__ __forceinline__ void load_vectors(const code* source, int group_step, mask inside) {
#pragma unroll
    for (int w = 0; w < word_count; w += 4) {
      const auto* group = reinterpret_cast<const uint4*>(source + std::int64_t{group_step} * (w / group_words));
      const uint4 vector =
          (inside >> (w * 32 / Bits) & 1) != 0 ? load_once(group + w % group_words / 4) : make_uint4(0, 0, 0, 0);
      words[w] = vector.x, words[w + 1] = vector.y, words[w + 2] = vector.z, words[w + 3] = vector.w;
    }
  }

  __device__ __forceinline__ void load_columns(const code* source, int element_step) {
    if constexpr (Bits == 8 && groups == 4) {
      load_byte_columns(source, element_step);
    } else {
#pragma unroll
      for (int i = 0; i < GroupLength; ++i) {
        const column codes = *reinterpret_cast<const column*>(source + std::int64_t{element_step} * i);
#pragma unroll
        for (int group = 0; group < groups; ++group) put(words, group * GroupLength + i, codes.of[group]);
      }
    }
  }

  /// Transposes each square of four words in eight instructions: first its bytes, then its pairs of bytes.
  __device__ __forceinline__ void load_byte_columns(const code* source, int element_step) {
#pragma unroll
    for (int w = 0; w < group_words; ++w) {
      std::uint32_t columns[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        columns[i] = *reinterpret_cast<const std::uint32_t*>(source + std::int64_t{element_step} * (4 * w + i));
      }
#pragma unroll
      for (int group = 0; group < groups; group += 2) {
        const unsigned interleave = group == 0 ? 0x5140 : 0x7362;
        const std::uint32_t left = __byte_perm(columns[0], columns[1], interleave);
        const std::uint32_t right = __byte_perm(columns[2], columns[3], interleave);
        words[group * group_words + w] = __byte_perm(left, right, 0x5410);
        words[(group + 1) * group_words + w] = __byte_perm(left, right, 0x7632);
      }
    }
  }

  __device__ __forceinline__ void load_elements(const code* source, int element_step, int group_step) {
#pragma unroll
    for (int group = 0; group < groups; ++group) {
      const code* element = source + std::int64_t{group_step} * group;
#pragma unroll
      for (int i = 0; i < GroupLength; ++i, element += element_step) put(words, group * GroupLength + i, *element);
    }
  }

  /// For the ends of rows. The groups must hold zeros.
  __device__ __forceinline__ void add_ragged_groups(const code* source, int element_step, int group_step, mask inside) {
#pragma unroll 1
    while (inside != 0) {
      const int group = lowest_bit(inside) / GroupLength;
      const auto present = static_cast<std::uint32_t>(inside >> group * GroupLength);
      inside &= ~(group_ones << group * GroupLength);
      const code* element = source + std::int64_t{group_step} * group;
      std::uint32_t loaded[group_words];
#pragma unroll
      for (int i = 0; i < GroupLength; ++i, element += element_step) {
        put(loaded, i, (present >> i & 1) != 0 ? *element : code{0});
      }
#pragma unroll
      for (int w = 0; w < word_count; ++w) words[w] = w / group_words == group ? loaded[w % group_words] : words[w];
    }
  }
};

}  // namespace kernelscope::gpu
