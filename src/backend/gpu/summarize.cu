#include "backend/gpu/block_merge.cuh"
#include "backend/gpu/tile_values.cuh"
#include "backend/reduce.hpp"
#include "backend/tiling.hpp"

// The tiled kernel sums each tile in f32 and adds the sums in f64. A tile that f32 cannot do justice to, because it
// holds NaN, infinity or values whose squares leave f32's range, goes element by element through the exact accumulator.

namespace kernelscope::gpu {
namespace {

template <dtype Type>
inline constexpr int tile_length = Type == dtype::f32 ? 16 : 32;

template <dtype Type>
using values_of = tile_values<Type, tile_length<Type>, vector_length<Type>>;

/// Below this, the square of a tile's spread may vanish in f32.
constexpr float smallest_safe = 0x1p-35F;

template <dtype Type>
__device__ __forceinline__ values_of<Type> load(const layout& tensor, const tiling& plan, const tile& at) {
  values_of<Type> values;
  values.load(tensor, at.start.first, plan.element_step.first, plan.group_step.first, at.count);
  return values;
}

template <dtype Type>
__device__ __noinline__ void add_exactly(summary_state& result, const layout& tensor, const tiling& plan,
                                         std::uint32_t number) {
  const tile at = plan.locate(number);
  summary_state state;
  for (int i = 0; i < at.count; ++i) {
    const distance element = plan.element(at, i);
    const auto code = reinterpret_cast<const typename values_of<Type>::code*>(tensor.data)[element.first];
    state.add({decode(Type, code)}, element.flat);
  }
  result.merge(state);
}

struct tile_sums {
  float low, high, zeros, pivot, sum, squares;
};

template <dtype Type>
__device__ __forceinline__ tile_sums sum_tile(const values_of<Type>& values, int count) {
  // Values within a factor of two subtract exactly. With 8 significant bits or fewer, their plain sums are exact too.
  constexpr bool needs_pivot = info(Type).mantissa_bits > 7;
  tile_sums t{INFINITY, -INFINITY, 0, 0, 0, 0};
  const auto add = [&](float shifted) {
    t.sum += shifted;
    t.squares = fmaf(shifted, shifted, t.squares);
  };
#pragma unroll
  for (int i = 0; i < tile_length<Type>; ++i) {
    if (i >= count) continue;
    t.low = fminf(t.low, values[i]);
    t.high = fmaxf(t.high, values[i]);
    t.zeros += values[i] == 0 ? 1.0F : 0.0F;
    if constexpr (!needs_pivot) add(values[i]);
  }
  if constexpr (needs_pivot) {
    t.pivot = count > 0 && (t.high <= 2 * t.low || t.low >= 2 * t.high) ? t.low : 0;
#pragma unroll
    for (int i = 0; i < tile_length<Type>; ++i) add(i < count ? values[i] - t.pivot : 0);
  }
  return t;
}

template <dtype Type>
__device__ __forceinline__ bool needs_exact_path(const tile_sums& t) {
  const float peak = fmaxf(-t.low, t.high);
  return !(t.squares < INFINITY) || (has_wide_range<Type> && peak < smallest_safe && peak > 0);
}

/// Finds the element behind a thread's best tile, if no other thread of the warp has a better one.
template <dtype Type>
__device__ __forceinline__ void offer_best(summary_state& state, const layout& tensor, const tiling& plan,
                                           const best_tile& best, float sign) {
  if (best.value != warp_largest(best.value) || isinf(best.value)) return;
  const tile at = plan.locate(best.number);
  const values_of<Type> values = load<Type>(tensor, plan, at);
  int position = 0;
  float value = 0;
#pragma unroll
  for (int i = tile_length<Type> - 1; i >= 0; --i) {
    if (values[i] == sign * best.value) position = i, value = values[i];
  }
  state.offer({value}, plan.element(at, position).flat);
}

template <dtype Type>
__global__ void __launch_bounds__(reduce_threads, 4)
    summarize_tiles(const KS_GRID_CONSTANT layout tensor, const KS_GRID_CONSTANT tiling plan, summary_state* results) {
  moments spread;
  double sum = 0, sum_of_squares = 0;
  std::uint32_t zeros = 0;
  best_tile lowest{-INFINITY}, highest{-INFINITY};
  deferred_tiles deferred;
  for (std::uint32_t number = first_tile(); number < plan.tiles; number += tile_stride()) {
    values_of<Type> values;
    int count = tile_length<Type>;
    if (number < plan.plain_tiles) {
      values.load_plain(tensor, number);
    } else {
      const tile at = plan.locate(number);
      values = load<Type>(tensor, plan, at);
      count = at.count;
    }
    const tile_sums t =
        count == tile_length<Type> ? sum_tile<Type>(values, tile_length<Type>) : sum_tile<Type>(values, count);
    if (needs_exact_path<Type>(t)) {
      deferred.add(number);
      continue;
    }
    const moments part{count, t.pivot, t.sum, t.squares};
    if constexpr (info(Type).mantissa_bits > 7) {
      spread.add(part);
      sum += part.around(0).sum;
      sum_of_squares += part.around(0).squares;
    } else {
      spread = {spread.count + part.count, 0, sum += part.sum, sum_of_squares += part.squares};
    }
    zeros += static_cast<std::uint32_t>(t.zeros);
    lowest.offer(-t.low, number);
    highest.offer(t.high, number);
  }

  summary_state state{spread, sum, sum_of_squares, 0, 0, zeros};
#pragma unroll 1
  for (int side = 0; side < 2; ++side)
    offer_best<Type>(state, tensor, plan, side == 0 ? lowest : highest, side == 0 ? -1 : 1);
  for (std::uint32_t number = deferred.first; number <= deferred.last; number += tile_stride()) {
    const tile at = plan.locate(number);
    if (needs_exact_path<Type>(sum_tile<Type>(load<Type>(tensor, plan, at), at.count)))
      add_exactly<Type>(state, tensor, plan, number);
  }
  store_block_state(state, results);
}

__global__ void __launch_bounds__(reduce_threads)
    summarize_elements(const KS_GRID_CONSTANT layout tensor, double unit, summary_state* results) {
  summary_state state;
  for (std::int64_t i = blockIdx.x * reduce_threads + threadIdx.x; i < tensor.size; i += gridDim.x * reduce_threads) {
    state.add(exact_value_of(tensor.type, tensor.code_at(i)), i, unit);
  }
  store_block_state(state, results);
}

template <dtype Type>
bool try_tiles(summary_state& result, const layout& tensor, stream on) {
  if (tensor.type != Type || !is_element_aligned(tensor)) return false;
  const std::optional<tiling> plan = make_tiling({tensor, tensor}, tile_length<Type>, vector_length<Type>);
  if (plan) result = reduce<summary_state>(summarize_tiles<Type>, plan->tiles, on, tensor, *plan);
  return plan.has_value();
}

}  // namespace

summary_state summarize(const layout& tensor, double unit, stream on) {
  summary_state result;
  const bool tiled =
      unit == 1 && (try_tiles<dtype::f32>(result, tensor, on) || try_tiles<dtype::f16>(result, tensor, on) ||
                    try_tiles<dtype::bf16>(result, tensor, on) || try_tiles<dtype::e4m3fn>(result, tensor, on) ||
                    try_tiles<dtype::e5m2>(result, tensor, on));
  return tiled ? result : reduce<summary_state>(summarize_elements, tensor.size, on, tensor, unit);
}

}  // namespace kernelscope::gpu
