#include "backend/gpu/block_merge.cuh"
#include "backend/gpu/tile_values.cuh"
#include "backend/reduce.hpp"
#include "backend/tiling.hpp"

// The tiled kernel measures each tile in f32 and adds the sums in f64. It only remembers which tiles hold the largest
// errors, and measures those elements exactly at the end. A tile that holds NaN, infinity or values whose squares leave
// f32's range goes element by element through the exact accumulator. Verdicts near a limit are always reached in f64.

namespace kernelscope::gpu {
namespace {

constexpr int tile_length = 16;
/// Below these, a tile's squares may have vanished in f32.
constexpr float smallest_safe_squares = 0x1p-80F;
constexpr float smallest_safe_error = 0x1p-50F;

/// Each block takes the same sample. That costs less than a kernel before this one would.
__device__ __noinline__ double block_scale(const layout& reference) {
  static_assert(scale_samples == reduce_threads);
  const int key = scale_key(reference, static_cast<int>(threadIdx.x));
  return kernelscope::typical_magnitude(
      [&](int low, int high) { return __syncthreads_count(key >= low && key <= high); });
}

struct job {
  layout_pair tensors;
  match_rule rule;
  /// Receives the scale, in pinned memory.
  double* scale;

  /// Every thread of the block must call it.
  __device__ double settle_atol() const {
    if (rule.atol_per_scale == 0) return rule.atol;
    const double found = block_scale(tensors.first);
    if (blockIdx.x == 0 && threadIdx.x == 0) *scale = found;
    return rule.at_scale(found).atol;
  }

  __device__ match_rule rule_with(double atol) const {
    match_rule result = rule;
    result.atol = atol;
    return result;
  }
};

__device__ __noinline__ void add_exactly(comparison_state& result, const job& work, const tiling& plan, double atol,
                                         std::uint32_t number) {
  const auto& [reference, run] = work.tensors;
  const match_rule rule = work.rule_with(atol);
  const tile at = plan.locate(number);
  for (int i = 0; i < at.count; ++i) {
    const distance element = plan.element(at, i);
    result.add(rule, reference.type, reference.code_at_offset(element.first), run.type,
               run.code_at_offset(element.second), element.flat);
  }
}

__device__ __noinline__ void offer_exactly(comparison_state& state, const job& work, const tiling& plan,
                                           std::uint32_t number, int position, bool is_mismatch) {
  const auto& [reference, run] = work.tensors;
  const distance element = plan.element(plan.locate(number), position);
  const element_pair pair{{decode(reference.type, reference.code_at_offset(element.first))},
                          {decode(run.type, run.code_at_offset(element.second))},
                          element.flat};
  state.offer(work.rule, pair);
  if (is_mismatch) state.offer_first_mismatch(pair);
}

enum error_kind { absolute, relative, ulp, error_kinds };

struct errors {
  float of[error_kinds];
};

/// These only rank elements, so the ULP error lacks a constant factor. 0 / 0 gives NaN, which no maximum picks up.
__device__ __forceinline__ errors rank_errors(float x, float y, float twice_inverse_lowest_binade) {
  const float error = fabsf(y - x);
  float inverse;
#if defined(KS_BACKEND_HIP)
  inverse = __builtin_amdgcn_rcpf(fabsf(x));
#else
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(fabsf(x)));
#endif
  // Inverting the exponent bits of 2^e gives 2 / 2^e.
  const float inverse_binade = fminf(__uint_as_float(~__float_as_uint(x) & 0x7F800000), twice_inverse_lowest_binade);
  return {{error, error * inverse, error * inverse_binade}};
}

template <dtype Reference, dtype Run>
struct tile_pair {
  static constexpr int group_length =
      vector_length<Reference> > vector_length<Run> ? vector_length<Reference> : vector_length<Run>;

  tile_values<Reference, tile_length, group_length> x;
  tile_values<Run, tile_length, group_length> y;

  int count = tile_length;

  /// Both are padded with zeros, which add nothing to any sum or error.
  __device__ __forceinline__ tile_pair(const layout_pair& tensors, const tiling& plan, std::uint32_t number) {
    if (number < plan.plain_tiles) {
      x.load_plain(tensors.first, number);
      y.load_plain(tensors.second, number);
      return;
    }
    const tile at = plan.locate(number);
    count = at.count;
    x.load(tensors.first, at.start.first, plan.element_step.first, plan.group_step.first, count);
    y.load(tensors.second, at.start.second, plan.element_step.second, plan.group_step.second, count);
  }
};

struct tile_sums {
  float error_squares, reference_squares, run_squares, products, excess;
  errors largest;
};

template <dtype Reference, dtype Run>
__device__ __forceinline__ tile_sums sum_tile(const tile_pair<Reference, Run>& pair, float sure_rtol,
                                              float binade_limit) {
  tile_sums t{};
#pragma unroll
  for (int i = 0; i < tile_length; ++i) {
    const float x = pair.x[i], y = pair.y[i];
    const errors found = rank_errors(x, y, binade_limit);
    t.error_squares = fmaf(found.of[absolute], found.of[absolute], t.error_squares);
    t.reference_squares = fmaf(x, x, t.reference_squares);
    t.run_squares = fmaf(y, y, t.run_squares);
    t.products = fmaf(x, y, t.products);
    t.excess = fmaxf(t.excess, fmaf(-sure_rtol, fabsf(x), found.of[absolute]));
#pragma unroll
    for (int kind = 0; kind < error_kinds; ++kind) t.largest.of[kind] = fmaxf(t.largest.of[kind], found.of[kind]);
  }
  return t;
}

template <dtype Reference, dtype Run>
__device__ __forceinline__ bool needs_exact_path(const tile_pair<Reference, Run>& pair, const tile_sums& t) {
  bool needed = !(t.reference_squares + t.run_squares + t.error_squares < INFINITY);
  if constexpr (has_wide_range<Reference>) {
    // The reciprocal of a subnormal is infinite too.
    needed |= t.largest.of[relative] + t.largest.of[ulp] == INFINITY;
    needed |= t.reference_squares < smallest_safe_squares && !pair.x.is_zero();
  }
  if constexpr (has_wide_range<Run>) needed |= t.run_squares < smallest_safe_squares && !pair.y.is_zero();
  if constexpr (has_wide_range<Reference> || has_wide_range<Run>) {
    needed |= t.largest.of[absolute] < smallest_safe_error && t.largest.of[absolute] > 0;
  }
  return needed;
}

struct mismatches {
  std::uint32_t count = 0, poisoned = 0, first_number = 0;
  int first_position = 0;
};

template <dtype Reference, dtype Run>
__device__ __forceinline__ void judge_tile(mismatches& found, const tile_pair<Reference, Run>& pair,
                                           const match_rule& rule, std::uint32_t number) {
  std::uint32_t wrong = 0;
#pragma unroll
  for (int i = 0; i < tile_length; ++i) {
    const double x = pair.x[i], y = pair.y[i];
    if (rule.allows_in_f64(fabs(y - x), fabs(x))) continue;
    wrong |= 1U << i;
    if constexpr (info(Run).bits == 8) found.poisoned += y == decode(Run, poison_code(Run)) ? 1 : 0;
  }
  if (found.count == 0) found.first_number = number, found.first_position = __ffs(static_cast<int>(wrong)) - 1;
  found.count += __popc(wrong);
}

/// Finds the element behind a thread's best tile, if no other thread of the warp has a better one.
template <dtype Reference, dtype Run>
__device__ __forceinline__ void offer_best(comparison_state& state, const job& work, const tiling& plan,
                                           const best_tile& best, int kind, float binade_limit) {
  if (best.value != warp_largest(best.value) || best.value == 0) return;
  const tile_pair<Reference, Run> pair(work.tensors, plan, best.number);
  int position = 0;
#pragma unroll
  for (int i = tile_length - 1; i >= 0; --i) {
    const errors found = rank_errors(pair.x[i], pair.y[i], binade_limit);
    if ((kind == absolute ? found.of[absolute] : kind == relative ? found.of[relative] : found.of[ulp]) == best.value)
      position = i;
  }
  offer_exactly(state, work, plan, best.number, position, false);
}

template <dtype Reference, dtype Run>
__global__ void __launch_bounds__(reduce_threads, 3)
    compare_tiles(const KS_GRID_CONSTANT job work, const KS_GRID_CONSTANT tiling plan, comparison_state* results) {
  const double atol = work.settle_atol();
  const float sure_rtol = fminf(static_cast<float>(work.rule.sure_rtol()), 1e30F);  // Finite, as it multiplies 0.
  const auto sure_atol = static_cast<float>(work.rule_with(atol).sure_atol());
  const auto binade_limit = static_cast<float>(2 / work.rule.lowest_binade);

  const auto is_deferred = [&](const tile_pair<Reference, Run>& pair, const tile_sums& t) {
    return needs_exact_path(pair, t) || (t.excess > sure_atol && work.rule.arithmetic != dtype::f64);
  };

  error_sums sums;
  std::uint32_t finite_count = 0;
  mismatches wrong;
  best_tile best[error_kinds] = {{0}, {0}, {0}};
  deferred_tiles deferred;
  for (std::uint32_t number = first_tile(); number < plan.tiles; number += tile_stride()) {
    const tile_pair<Reference, Run> pair(work.tensors, plan, number);
    const tile_sums t = sum_tile(pair, sure_rtol, binade_limit);
    if (is_deferred(pair, t)) {
      deferred.add(number);
      continue;
    }
    if (t.excess > sure_atol) judge_tile(wrong, pair, work.rule_with(atol), number);
    sums.merge({t.error_squares, t.reference_squares, t.run_squares, t.products});
    finite_count += pair.count;
#pragma unroll
    for (int kind = 0; kind < error_kinds; ++kind) best[kind].offer(t.largest.of[kind], number);
  }

  comparison_state state{sums, finite_count, wrong.count, 0, wrong.poisoned};
  if (wrong.count > 0) offer_exactly(state, work, plan, wrong.first_number, wrong.first_position, true);
#pragma unroll 1
  for (int kind = 0; kind < error_kinds; ++kind) {
    const best_tile chosen = kind == absolute ? best[absolute] : kind == relative ? best[relative] : best[ulp];
    offer_best<Reference, Run>(state, work, plan, chosen, kind, binade_limit);
  }
  for (std::uint32_t number = deferred.first; number <= deferred.last; number += tile_stride()) {
    const tile_pair<Reference, Run> pair(work.tensors, plan, number);
    if (is_deferred(pair, sum_tile(pair, sure_rtol, binade_limit))) add_exactly(state, work, plan, atol, number);
  }
  store_block_state(state, results);
}

__global__ void __launch_bounds__(reduce_threads)
    compare_elements(const KS_GRID_CONSTANT job work, comparison_state* results) {
  const auto& [reference, run] = work.tensors;
  const match_rule rule = work.rule_with(work.settle_atol());
  comparison_state state;
  for (std::int64_t i = blockIdx.x * reduce_threads + threadIdx.x; i < reference.size;
       i += gridDim.x * reduce_threads) {
    state.add(rule, reference.type, reference.code_at(i), run.type, run.code_at(i), i);
  }
  store_block_state(comparison_state(state), results);
}

__global__ void scale_kernel(const KS_GRID_CONSTANT layout reference, double* scale) {
  const double found = block_scale(reference);
  if (threadIdx.x == 0) *scale = found;
}

template <dtype Reference, dtype Run>
bool try_tiles(comparison_state& result, const job& work, stream on) {
  const auto& [reference, run] = work.tensors;
  if (reference.type != Reference || run.type != Run || !is_element_aligned(reference) || !is_element_aligned(run))
    return false;
  const std::optional<tiling> plan = make_tiling(work.tensors, tile_length, tile_pair<Reference, Run>::group_length);
  if (plan) result = reduce<comparison_state>(compare_tiles<Reference, Run>, plan->tiles, on, work, *plan);
  return plan.has_value();
}

/// Each type against itself, and against an f32 reference.
template <dtype... Narrow>
bool try_common_pairs(comparison_state& result, const job& work, stream on) {
  return try_tiles<dtype::f32, dtype::f32>(result, work, on) ||
         ((try_tiles<Narrow, Narrow>(result, work, on) || try_tiles<dtype::f32, Narrow>(result, work, on)) || ...);
}

}  // namespace

scaled_comparison compare(const layout_pair& tensors, const match_rule& rule, stream on) {
  const scratch scale(sizeof(double));
  *scale.data<double>() = 0;
  const job work{tensors, rule, scale.data<double>()};
  comparison_state state;
  const bool tiled = rule.unit == 1 && (try_common_pairs<dtype::f16, dtype::bf16, dtype::e4m3fn>(state, work, on) ||
                                        try_tiles<dtype::e5m2, dtype::e5m2>(state, work, on) ||
                                        try_tiles<dtype::bf16, dtype::f32>(state, work, on));
  if (!tiled) state = reduce<comparison_state>(compare_elements, tensors.first.size, on, work);
  return {state, *scale.data<double>()};
}

double typical_magnitude(const layout& reference, stream on) {
  const scratch scale(sizeof(double));
  scale_kernel<<<1, reduce_threads, 0, native(on)>>>(reference, scale.data<double>());
  check_launch("sampling the reference");
  synchronize(on);
  return *scale.data<double>();
}

}  // namespace kernelscope::gpu
