#include "backend/gpu/block_merge.cuh"
#include "backend/gpu/tile_values.cuh"
#include "backend/reduce.hpp"

// The tiled kernel sums each tile in f32 and adds the sums in f64. A tile that f32 cannot do justice to, because it
// holds NaN, infinity or values whose squares leave f32's range, is read again element by element in f64. Nothing in
// the kernel is a call: one in the loop makes it spill its registers.

namespace kernelscope::gpu {
namespace {

/// One large block for each multiprocessor leaves the host the fewest results to merge.
constexpr int threads = 1024;

/// 64 bytes.
template <dtype Type>
inline constexpr int tile_length = 4 * vector_length<Type>;

template <dtype Type>
using values_of = tile_values<Type, tile_length<Type>, vector_length<Type>>;

/// Values within a factor of two of a pivot subtract from it exactly. With 8 significant bits or fewer, the plain sums
/// of such values are exact as they are.
template <dtype Type>
inline constexpr bool needs_pivot = info(Type).mantissa_bits > 7;

/// Below this, the square of a tile's spread may vanish in f32.
constexpr float smallest_safe = 0x1p-35F;

struct tile_sums {
  float low = INFINITY, high = -INFINITY, zeros = 0, pivot = 0, sum = 0, squares = 0;
};

/// The range and the zeros of a whole tile, two elements an instruction.
template <dtype Type>
__device__ __forceinline__ bool scan_halves([[maybe_unused]] tile_sums& t,
                                            [[maybe_unused]] const values_of<Type>& values) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (values_of<Type>::fits_half) {
    std::uint32_t low = values.halves(0), high = low, zeros = 0;
#pragma unroll
    for (int i = 0; i < tile_length<Type>; i += 2) {
      asm("{.reg .b32 is_zero; min.f16x2 %0, %0, %3; max.f16x2 %1, %1, %3;"
          " set.eq.f16x2.f16x2 is_zero, %3, %4; add.f16x2 %2, %2, is_zero;}"
          : "+r"(low), "+r"(high), "+r"(zeros)
          : "r"(values.halves(i)), "r"(0));
    }
    t.low = fminf(unpack_halves(low).x, unpack_halves(low).y);
    t.high = fmaxf(unpack_halves(high).x, unpack_halves(high).y);
    t.zeros = unpack_halves(zeros).x + unpack_halves(zeros).y;
    return true;
  }
#endif
  return false;
}

template <dtype Type, bool Whole>
__device__ __forceinline__ tile_sums sum_tile(const values_of<Type>& values, typename values_of<Type>::mask inside) {
  tile_sums t;
  if (!Whole || !scan_halves<Type>(t, values)) {
#pragma unroll
    for (int i = 0; i < tile_length<Type>; ++i) {
      const float value = Whole || (inside >> i & 1) != 0 ? values[i] : NAN;
      t.low = fminf(t.low, value);
      t.high = fmaxf(t.high, value);
      t.zeros += value == 0 ? 1.0F : 0.0F;
    }
  }
  if constexpr (needs_pivot<Type>) t.pivot = t.high <= 2 * t.low || t.low >= 2 * t.high ? t.low : 0;
#pragma unroll
  for (int i = 0; i < tile_length<Type>; ++i) {
    const float shifted = needs_pivot<Type> && (Whole || (inside >> i & 1) != 0) ? values[i] - t.pivot : values[i];
    t.sum += shifted;
    t.squares = fmaf(shifted, shifted, t.squares);
  }
  return t;
}

/// Between values of both signs, the zeros that pad a tile are no extremes, and it can be summed as if it were whole.
template <dtype Type>
__device__ __forceinline__ bool starts_with_both_signs(const values_of<Type>& values) {
  constexpr int sample = 16;
  float low = 0, high = 0;
#pragma unroll
  for (int i = 0; i < sample; ++i) low = fminf(low, values[i]), high = fmaxf(high, values[i]);
  return low < 0 && high > 0;
}

/// What a thread, and then a block, has seen.
template <dtype Type>
struct tally {
  moments spread;
  double sum = 0, sum_of_squares = 0;
  std::int64_t zeros = 0, nans = 0, infs = 0;
  /// By tile, and the lowest by its negative.
  several<best<float, std::uint32_t>, 2> extremes;

  __device__ void add(const moments& part, float low, float high, std::uint32_t number) {
    if constexpr (needs_pivot<Type>) {
      spread.add(part);
    } else {
      spread.count += part.count;
    }
    const moments plain = needs_pivot<Type> ? part.around(0) : part;
    sum += plain.sum;
    sum_of_squares += plain.squares;
    extremes.of[0].offer(-low, number);
    extremes.of[1].offer(high, number);
  }

  __device__ void add_exactly(float value, std::uint32_t number) {
    if (!(fabsf(value) < INFINITY)) {
      nans += value != value ? 1 : 0;
      infs += value != value ? 0 : 1;
      return;
    }
    const moments one{1, value, 0, 0};
    add(needs_pivot<Type> ? one : one.around(0), value, value, number);
    zeros += value == 0 ? 1 : 0;
  }

  __device__ void merge(const tally& other) {
    spread.add(other.spread);
    sum += other.sum, sum_of_squares += other.sum_of_squares;
    zeros += other.zeros, nans += other.nans, infs += other.infs;
    extremes.merge(other.extremes);
  }
};

/// Finds the elements behind the block's extremes, and writes its result.
template <dtype Type>
__device__ __forceinline__ void finish(const tally<Type>& block, const layout& tensor, const tiling& plan,
                                       summary_state* results) {
  several<best<float, std::uint64_t>, 2> found;
#pragma unroll
  for (int side = 0; side < 2; ++side) {
    visit_warp_tiles<threads>(plan, block.extremes.of[side].place, [&](const distance& element) {
      const float value = values_of<Type>::read(tensor, element.first);
      if (fabsf(value) < INFINITY) found.of[side].offer(side == 0 ? -value : value, element.flat);
    });
  }
  const auto& [low, high] = merge_block<threads>(found).of;
  __shared__ __align__(8) state_words<summary_state> storage;
  auto& result = reinterpret_cast<summary_state&>(storage);
  if (threadIdx.x == 0) {
    result = {needs_pivot<Type> ? block.spread : moments{block.spread.count, 0, block.sum, block.sum_of_squares},
              block.sum,
              block.sum_of_squares,
              block.nans,
              block.infs,
              block.zeros,
              {{-low.score}, static_cast<std::int64_t>(low.place)},
              {{high.score}, static_cast<std::int64_t>(high.place)}};
  }
  __syncthreads();
  store_result(result, results);
}

template <dtype Type>
__global__ void __launch_bounds__(threads)
    summarize_tiles(const KS_GRID_CONSTANT layout tensor, const KS_GRID_CONSTANT tiling plan, summary_state* results) {
  constexpr auto whole = values_of<Type>::whole;
  const tile_share share = share_of(plan);
  tally<Type> seen;
  for (std::uint32_t number = share.first; number < plan.tiles; number += share.stride) {
    values_of<Type> values;
    auto inside = whole;
    if (number < plan.plain_tiles) {
      values.load_plain(tensor, number);
    } else {
      const tile_place at = plan.locate(number);
      inside = at.inside;
      if (inside == 0) continue;
      values.load(tensor, at.start.first, plan.element_step.first, plan.group_step.first, inside);
    }
    const bool as_whole = inside == whole || starts_with_both_signs<Type>(values);
    const tile_sums t = as_whole ? sum_tile<Type, true>(values, inside) : sum_tile<Type, false>(values, inside);
    const float peak = fmaxf(-t.low, t.high);
    if (t.squares < INFINITY && !(has_wide_range<Type> && peak < smallest_safe && peak > 0)) {
      const int count = count_bits(inside);
      seen.add({count, t.pivot, t.sum, t.squares}, t.low, t.high, number);
      seen.zeros += static_cast<int>(t.zeros) - (as_whole ? tile_length<Type> - count : 0);
      continue;
    }
    const tile_place at = plan.locate(number);
#pragma unroll 1
    for (; inside != 0; inside &= inside - 1) {
      seen.add_exactly(values.read(tensor, plan.element(at, lowest_bit(inside)).first), number);
    }
  }
  finish(merge_block<threads>(seen), tensor, plan, results);
}

constexpr int element_threads = 256;

__global__ void __launch_bounds__(element_threads)
    summarize_elements(const KS_GRID_CONSTANT layout tensor, double unit, summary_state* results) {
  summary_state state;
  for (std::int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < tensor.size; i += gridDim.x * blockDim.x) {
    state.add(exact_value_of(tensor.type, tensor.code_at(i)), i, unit);
  }
  store_result(merge_block<element_threads>(state), results);
}

template <dtype Type>
bool try_tiles(summary_state& result, const layout& tensor, stream on) {
  if (tensor.type != Type) return false;
  const std::optional<tiling> plan = make_tiling({tensor, tensor}, tile_length<Type>, vector_length<Type>);
  if (plan) result = reduce<summary_state, threads>(summarize_tiles<Type>, plan->tiles, on, tensor, *plan);
  return plan.has_value();
}

template <dtype... Types>
bool try_types(summary_state& result, const layout& tensor, stream on) {
  return (try_tiles<Types>(result, tensor, on) || ...);
}

}  // namespace

summary_state summarize(const layout& tensor, double unit, stream on) {
  summary_state result;
  if (unit == 1 && try_types<dtype::f32, dtype::f16, dtype::bf16, dtype::e4m3fn, dtype::e5m2>(result, tensor, on))
    return result;
  return reduce<summary_state, element_threads>(summarize_elements, tensor.size, on, tensor, unit);
}

}  // namespace kernelscope::gpu
