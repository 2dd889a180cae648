#include "backend/elementwise_ops/in_range.hpp"
#include "backend/elementwise_ops/store.hpp"
#include "backend/gpu/convert.hpp"
#include "backend/gpu/vendor.hpp"

namespace kernelscope::gpu {
namespace {

constexpr int block_threads = 256;
constexpr int widest_access = 16;
/// Loads that each thread has in flight.
constexpr int vectors_per_thread = 4;
constexpr std::int64_t most_blocks = 0x7FFFFFFF;

template <int Words>
struct alignas(4 * Words) words {
  std::uint32_t word[Words];
};

template <dtype From, dtype To>
struct vector_of {
  static constexpr int from_bits = info(From).bits, to_bits = info(To).bits;
  static constexpr int elements = 8 * widest_access / (from_bits > to_bits ? from_bits : to_bits);
  using input = words<elements * from_bits / 32>;
  using output = words<elements * to_bits / 32>;
};

/// Out of line, so that all kernels share one copy of the general encoder.
__device__ __attribute__((noinline)) void convert_slowly(dtype from, dtype to, overflow rule, int count,
                                                         const void* source, void* destination) {
  layout elements;
  elements.data = static_cast<const unsigned char*>(source);
  elements.bits = info(from).bits;
  const int bits = info(to).bits;
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    const std::uint64_t code = elementwise_ops::encode_result(to, decode(from, elements.code_at_offset(i)), rule);
    elementwise_ops::store_code(static_cast<unsigned char*>(destination) + i * bits / 8, bits, code);
  }
}

template <dtype From, dtype To, class Vector = vector_of<From, To>>
__global__ void __launch_bounds__(block_threads)
    convert_kernel(const typename Vector::input* source, typename Vector::output* destination, float limit,
                   overflow rule) {
  const std::int64_t first = std::int64_t{blockIdx.x} * block_threads * vectors_per_thread + threadIdx.x;
  source += first;
  destination += first;
  typename Vector::input loaded[vectors_per_thread];
#pragma unroll
  for (int v = 0; v < vectors_per_thread; ++v) loaded[v] = source[v * block_threads];
  unsigned with_outliers = 0;
#pragma unroll
  for (int v = 0; v < vectors_per_thread; ++v) {
    typename Vector::output result{};
    bool in_range = true;
#pragma unroll
    for (int i = 0; i < Vector::elements; ++i) {
      const int from_bit = i * Vector::from_bits, to_bit = i * Vector::to_bits;
      const float value = elementwise_ops::decode_finite<From>(loaded[v].word[from_bit / 32] >> from_bit % 32);
      in_range &= __builtin_fabsf(value) <= limit;
      result.word[to_bit / 32] |= elementwise_ops::encode_in_range<To>(value) << to_bit % 32;
    }
    if (in_range) {
      destination[v * block_threads] = result;
    } else {
      with_outliers |= 1U << v;
    }
  }
#pragma unroll 1
  for (int v = 0; with_outliers >> v != 0; ++v) {
    if ((with_outliers >> v & 1) == 0) continue;
    convert_slowly(From, To, rule, Vector::elements, source + v * block_threads, destination + v * block_threads);
  }
}

template <dtype From, dtype To>
std::int64_t launch(const layout& destination, const elementwise_ops::conversion& elements, stream on) {
  using vector = vector_of<From, To>;
  constexpr std::int64_t block_elements = std::int64_t{block_threads} * vectors_per_thread * vector::elements;
  const std::int64_t whole_blocks = destination.size / block_elements;
  const auto blocks = static_cast<unsigned>(whole_blocks < most_blocks ? whole_blocks : most_blocks);
  const auto from = reinterpret_cast<std::uintptr_t>(elements.source.data);
  const auto to = reinterpret_cast<std::uintptr_t>(destination.data);
  if (blocks == 0 || from % sizeof(typename vector::input) != 0 || to % sizeof(typename vector::output) != 0) return 0;
  const float source_limit = elementwise_ops::largest_value(From), limit = elementwise_ops::largest_value(To);
  convert_kernel<From, To><<<blocks, block_threads, 0, native(on)>>>(
      reinterpret_cast<const typename vector::input*>(from), reinterpret_cast<typename vector::output*>(to),
      source_limit < limit ? source_limit : limit, elements.rule);
  check_launch("converting");
  return blocks * block_elements;
}

template <dtype From>
std::int64_t launch_from(const layout& destination, const elementwise_ops::conversion& elements, stream on) {
  return visit(destination.type, [&](auto to) -> std::int64_t {
    constexpr dtype To = decltype(to)::value;
    if constexpr (elementwise_ops::has_fast_conversion(To) && From != To && info(From).bits + info(To).bits > 16) {
      return launch<From, To>(destination, elements, on);
    } else {
      return 0;
    }
  });
}

}  // namespace

std::int64_t convert_vectors(const layout& destination, const elementwise_ops::conversion& elements, stream on) {
  if (!destination.is_contiguous() || !elements.source.is_contiguous()) return 0;
  return visit(elements.source.type, [&](auto from) -> std::int64_t {
    if constexpr (elementwise_ops::has_fast_conversion(decltype(from)::value)) {
      return launch_from<decltype(from)::value>(destination, elements, on);
    } else {
      return 0;
    }
  });
}

}  // namespace kernelscope::gpu
