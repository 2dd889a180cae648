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

/// Pads with NaN, which no minimum, maximum or test for zero picks up.
template <dtype Type>
__device__ __forceinline__ values_of<Type> load(const layout& tensor, const tiling& plan, const tile& at) {
  values_of<Type> values;
  values.load(tensor, at.start.first, plan.element_step.first, plan.group_step.first, at.count,
              detail::nan_code(info(Type)));
  return values;
}

template <dtype Type>
__device__ __noinline__ void add_exactly(summary_state& result, const layout& tensor, const tiling& plan,
                                         std::uint32_t number) {
  const tile at = plan.locate(number);
  summary_state state = result;
  for (int i = 0; i < at.count; ++i) {
    const distance element = plan.element(at, i);
    const auto code = reinterpret_cast<const typename values_of<Type>::code*>(tensor.data)[element.first];
    state.add({decode(Type, code)}, element.flat);
  }
  result = state;
}

struct tile_sums {
  float low, high, zeros, pivot, sum, squares;
};

template <dtype Type>
__device__ __forceinline__ tile_sums sum_tile(values_of<Type>& values, int count) {
  constexpr int length = tile_length<Type>;
  tile_sums t{values[0], values[0], 0, 0, 0, 0};
#pragma unroll
  for (int i = 0; i < length; ++i) {
    t.low = fminf(t.low, values[i]);
    t.high = fmaxf(t.high, values[i]);
    t.zeros += values[i] == 0 ? 1.0F : 0.0F;
  }
  // Values within a factor of two subtract exactly. With 8 significant bits or fewer, their plain sums are exact too.
  if constexpr (info(Type).mantissa_bits > 7) t.pivot = t.high <= 2 * t.low || t.low >= 2 * t.high ? t.low : 0;
  const auto add = [&](float value) {
    const float shifted = info(Type).mantissa_bits > 7 ? value - t.pivot : value;
    t.sum += shifted;
    t.squares = fmaf(shifted, shifted, t.squares);
  };
  if (count == length) {
#pragma unroll
    for (int i = 0; i < length; ++i) add(values[i]);
  } else {
#pragma unroll
    for (int i = 0; i < length; ++i) add(i < count ? values[i] : t.pivot);
  }
  return t;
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
  lazy_state<summary_state> exact;
  bool exact_started = false;
  moments spread;
  double sum = 0, sum_of_squares = 0;
  std::uint32_t zeros = 0;
  best_tile lowest{-INFINITY}, highest{-INFINITY};
  for (std::uint32_t number = blockIdx.x * reduce_threads + threadIdx.x; number < plan.tiles;
       number += gridDim.x * reduce_threads) {
    const tile at = plan.locate(number);
    if (at.count == 0) continue;
    values_of<Type> values = load<Type>(tensor, plan, at);
    const tile_sums t = sum_tile<Type>(values, at.count);
    const float peak = fmaxf(-t.low, t.high);
    if (!(t.squares < INFINITY) || (has_wide_range<Type> && peak < smallest_safe && peak > 0)) {
      add_exactly<Type>(exact.get(exact_started), tensor, plan, number);
      continue;
    }
    const moments part{at.count, t.pivot, t.sum, t.squares};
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
  if (exact_started) state.merge(exact.get(exact_started));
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
