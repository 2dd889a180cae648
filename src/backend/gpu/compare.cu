#include "backend/gpu/compare_judge.cuh"
#include "backend/gpu/compare_screens.cuh"
#include "backend/reduce.hpp"

// The tiled kernel gives each tile to a screen, if its dtypes have one, and else to the judge. Sums are added in f64.

namespace kernelscope::gpu {
namespace {

/// Each block takes the same sample. That costs less than a kernel before this one would.
__device__ __noinline__ double block_scale(const layout& reference) {
  const int key = threadIdx.x < scale_samples ? scale_key(reference, static_cast<int>(threadIdx.x)) : 0;
  return kernelscope::typical_magnitude(
      [&](int low, int high) { return __syncthreads_count(key >= low && key <= high); });
}

struct job {
  layout_pair tensors;
  match_rule rule;
  /// Receives the scale, in pinned memory.
  double* scale;

  /// The rule at the reference's scale, in shared memory. Every thread of the block must call it.
  __device__ __forceinline__ const match_rule& settle_rule() const {
    __shared__ __align__(8) state_words<match_rule> storage;
    auto& settled = reinterpret_cast<match_rule&>(storage);
    const double found = rule.atol_per_scale == 0 ? 0 : block_scale(tensors.first);
    if (threadIdx.x == 0) settled = rule.at_scale(found);
    if (threadIdx.x == 0 && blockIdx.x == 0) *scale = found;
    __syncthreads();
    return settled;
  }
};

template <class Pair>
__global__ void __launch_bounds__(Pair::threads, 1)
    compare_tiles(const KS_GRID_CONSTANT job work, const KS_GRID_CONSTANT tiling plan, comparison_state* results) {
  static_assert(Pair::threads >= scale_samples);
  const tile_share share = share_of(plan);
  // Memory would otherwise be idle while the scale is sampled.
  for (std::uint32_t number = share.first, ahead = 0; ahead < 2 && number < plan.plain_tiles;
       ++ahead, number += share.stride) {
    prefetch_plain(work.tensors.first, number, plan);
    prefetch_plain(work.tensors.second, number, plan);
  }
  const match_rule& rule = work.settle_rule();
  const auto& limits = settle_limits<Pair>(rule);

  __shared__ typename running_tally<Pair>::shared_part shared_parts[Pair::threads];
  running_tally<Pair> seen(shared_parts[threadIdx.x]);
  tile_judge<Pair> judge(work.tensors, plan, rule, limits);
  [[maybe_unused]] screen<Pair> quick(limits.match, rule);
  [[maybe_unused]] backoff tries;
  // A warp stays together to the end.
  for (std::uint32_t number = share.first; number - number % shuffle_width < plan.tiles; number += share.stride) {
    Pair pair;
    pair.load(work.tensors, plan, number);
    if constexpr (screen<Pair>::exists) {
      const bool is_added = tries.is_due() && quick.try_add(seen, pair, number);
      tries.note(is_added);
      if (is_added) continue;
      pair.decode_afresh();
    }
    judge.add(seen, pair, number);
    if constexpr (screen<Pair>::exists) quick.learn(seen);
  }
  finish_block<Pair>(merge_block<Pair::threads>(seen.finish()), work.tensors, rule, plan, results);
}

__global__ void __launch_bounds__(scale_samples)
    compare_elements(const KS_GRID_CONSTANT job work, comparison_state* results) {
  const auto& [reference, run] = work.tensors;
  const match_rule& rule = work.settle_rule();
  comparison_state state;
  for (std::int64_t i = blockIdx.x * scale_samples + threadIdx.x; i < reference.size; i += gridDim.x * scale_samples) {
    state.add(rule, reference.type, reference.code_at(i), run.type, run.code_at(i), i);
  }
  store_result(merge_block<scale_samples>(state), results);
}

__global__ void scale_kernel(const KS_GRID_CONSTANT layout reference, double* scale) {
  const double found = block_scale(reference);
  if (threadIdx.x == 0) *scale = found;
}

/// The dtype whose kernels read this one.
dtype read_as(dtype type) {
  if (is_floating(type)) return type;
  for (const dtype with_sign : {dtype::i8, dtype::i16, dtype::i32, dtype::i64}) {
    if (info(with_sign).bits == info(type).bits) return with_sign;
  }
  return type;
}

template <dtype Reference, dtype Run>
bool try_tiles(comparison_state& result, const job& work, stream on) {
  using pair = tile_pair<Reference, Run>;
  if (read_as(work.tensors.first.type) != Reference || read_as(work.tensors.second.type) != Run) return false;
  const std::optional<tiling> plan =
      make_tiling(work.tensors, pair::length, pair::group_length, best_tile_shape(work.tensors));
  if (plan) result = reduce<comparison_state, pair::threads>(compare_tiles<pair>, plan->tiles, on, work, *plan);
  return plan.has_value();
}

/// Each type against itself.
template <dtype... Types>
bool try_equal_types(comparison_state& result, const job& work, stream on) {
  return (try_tiles<Types, Types>(result, work, on) || ...);
}

template <dtype Reference, dtype... Runs>
bool try_against(comparison_state& result, const job& work, stream on) {
  return (try_tiles<Reference, Runs>(result, work, on) || ...);
}

/// Each pair is a kernel, and a second of compile time for each architecture.
bool try_common_pairs(comparison_state& result, const job& work, stream on) {
  using d = dtype;
  return try_equal_types<d::f32, d::f16, d::bf16, d::e4m3fn, d::e5m2>(result, work, on) ||
         try_against<d::f32, d::f16, d::bf16, d::e4m3fn>(result, work, on) ||
         try_against<d::bf16, d::f32>(result, work, on) ||
         try_equal_types<d::i8, d::i16, d::i32, d::i64>(result, work, on) ||
         try_against<d::i64, d::i32>(result, work, on) || try_against<d::i32, d::i64>(result, work, on);
}

}  // namespace

scaled_comparison compare(const layout_pair& tensors, const match_rule& rule, stream on) {
  const scratch scale(sizeof(double));
  const job work{tensors, rule, scale.data<double>()};
  comparison_state state;
  const bool tiled = rule.unit == 1 && try_common_pairs(state, work, on);
  if (!tiled) state = reduce<comparison_state, scale_samples>(compare_elements, tensors.first.size, on, work);
  return {state, *scale.data<double>()};
}

double typical_magnitude(const layout& reference, stream on) {
  const scratch scale(sizeof(double));
  scale_kernel<<<1, scale_samples, 0, native(on)>>>(reference, scale.data<double>());
  check_launch("sampling the reference");
  synchronize(on);
  return *scale.data<double>();
}

}  // namespace kernelscope::gpu
