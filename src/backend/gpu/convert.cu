#include <algorithm>

#include "backend/elementwise_ops/group_conversion.hpp"
#include "backend/gpu/convert.hpp"
#include "backend/gpu/vendor.hpp"

namespace kernelscope::gpu {
namespace {

constexpr int block_threads = 256;
constexpr int widest_access = 16;
constexpr std::int64_t most_blocks = 0x7FFFFFFF;

/// What a block converts at once.
template <int FromBits, int ToBits>
struct chunk : elementwise_ops::group_shape<FromBits, ToBits> {
  using conversion = elementwise_ops::group_conversion<FromBits, ToBits>;
  using input = typename conversion::input;
  using output = typename conversion::output;

  /// Each thread has four accesses of the wider side in flight.
  static constexpr int groups_per_thread = sizeof(input) > widest_access || sizeof(output) > widest_access ? 2 : 4;
  static constexpr int groups = block_threads * groups_per_thread;
  /// A group that takes several stores would have each write only a part of its sectors. Such groups are put together
  /// in shared memory.
  static constexpr bool is_staged = sizeof(output) != alignof(output);
};

/// Every thread of the block must call it.
template <std::size_t Bytes, class Word>
__device__ __forceinline__ void copy_by_block(Word* destination, const void* source) {
  constexpr int count = Bytes / sizeof(Word);
#pragma unroll
  for (int first = 0; first < count; first += block_threads) {
    const int i = first + static_cast<int>(threadIdx.x);
    if (i < count) destination[i] = static_cast<const Word*>(source)[i];
  }
}

/// A table goes to shared memory, where the lanes of a warp can each read their own entry at once.
template <class Conversion>
__device__ __forceinline__ const Conversion& within_reach(const Conversion* given) {
  if constexpr (Conversion::is_table) {
    __shared__ __align__(8) std::uint32_t storage[sizeof(Conversion) / 4];
    copy_by_block<sizeof(Conversion)>(storage, given);
    __syncthreads();
    return reinterpret_cast<const Conversion&>(storage);
  } else {
    return *given;
  }
}

template <class Chunk>
__global__ void __launch_bounds__(block_threads)
    convert_kernel(const KS_GRID_CONSTANT typename Chunk::conversion given, const typename Chunk::input* source,
                   typename Chunk::output* destination) {
  source += std::int64_t{blockIdx.x} * Chunk::groups;
  destination += std::int64_t{blockIdx.x} * Chunk::groups;
  typename Chunk::input loaded[Chunk::groups_per_thread];
#pragma unroll
  for (int i = 0; i < Chunk::groups_per_thread; ++i) loaded[i] = source[i * block_threads + threadIdx.x];

  const auto& convert = within_reach(&given);
  const auto convert_into = [&](typename Chunk::output* groups) {
#pragma unroll
    for (int i = 0; i < Chunk::groups_per_thread; ++i) groups[i * block_threads + threadIdx.x] = convert(loaded[i]);
  };
  if constexpr (Chunk::is_staged) {
    __shared__ __align__(widest_access) typename Chunk::output staged[Chunk::groups];
    convert_into(staged);
    __syncthreads();
    copy_by_block<sizeof staged>(reinterpret_cast<uint4*>(destination), staged);
  } else {
    convert_into(destination);
  }
}

template <int FromBits, int ToBits>
std::int64_t launch(const layout& destination, const elementwise_ops::conversion& elements, stream on) {
  using piece = chunk<FromBits, ToBits>;
  constexpr std::int64_t chunk_elements = std::int64_t{piece::groups} * piece::length;
  const std::int64_t chunks = std::min(destination.size / chunk_elements, most_blocks);
  const auto from = reinterpret_cast<std::uintptr_t>(elements.source.data);
  const auto to = reinterpret_cast<std::uintptr_t>(destination.data);
  const std::size_t store_bytes = piece::is_staged ? widest_access : sizeof(typename piece::output);
  if (chunks == 0 || from % alignof(typename piece::input) != 0 || to % store_bytes != 0) return 0;

  const typename piece::conversion convert(elements.source.type, destination.type, elements.rule);
  convert_kernel<piece><<<static_cast<unsigned>(chunks), block_threads, 0, native(on)>>>(
      convert, reinterpret_cast<const typename piece::input*>(from), reinterpret_cast<typename piece::output*>(to));
  check_launch("converting");
  return chunks * chunk_elements;
}

}  // namespace

std::int64_t convert_vectors(const layout& destination, const elementwise_ops::conversion& elements, stream on) {
  const layout& source = elements.source;
  if (!destination.is_contiguous() || !source.is_contiguous()) return 0;
  if (destination.bit_offset != 0 || source.bit_offset != 0) return 0;
  const bool must_keep_payloads = source.type == destination.type && elements.rule == overflow::nonfinite;
  if (must_keep_payloads && source.bits > 8) return 0;
  return elementwise_ops::visit_width(source.bits, [&](auto from) {
    return elementwise_ops::visit_width(destination.bits, [&](auto to) {
      return launch<decltype(from)::value, decltype(to)::value>(destination, elements, on);
    });
  });
}

}  // namespace kernelscope::gpu
