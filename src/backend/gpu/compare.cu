#include "backend/gpu/block_merge.cuh"
#include "backend/gpu/compare_e4m3.cuh"
#include "backend/gpu/compare_tile.cuh"
#include "backend/reduce.hpp"

// The tiled kernel measures each tile in f32 and adds the sums in f64. A tile that f32 cannot do justice to, or that
// may hold a mismatch, is read again element by element in f64, so verdicts are those of the host. The largest errors
// are ranked by tile, and measured in f64 at the end.

namespace kernelscope::gpu {
namespace {

/// One such block on a multiprocessor leaves each thread the 80 registers that it needs.
constexpr int threads = 768;
static_assert(threads >= scale_samples);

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

/// The largest errors, and then the first mismatch, which scores 1 like every other.
constexpr int first_mismatch = error_kinds;
constexpr int record_kinds = error_kinds + 1;

/// An element's score for each record, in f64 and in the units of `tile_errors`. It has none unless that is above 0.
struct verdict {
  double x, y;
  const match_rule& rule;

  __device__ bool is_finite() const { return fabs(x) + fabs(y) < INFINITY; }

  __device__ __forceinline__ double score(int kind) const {
    const double error = fabs(y - x);
    if (kind == first_mismatch) {
      return (is_finite() ? rule.allows(error, fabs(x)) : x == y || (x != x && y != y && rule.equal_nan)) ? 0 : 1;
    }
    if (!is_finite() || error == 0) return 0;
    return kind == absolute ? error : error / (kind == relative ? fabs(x) : rule.ulps.binade_of(fabs(x)) / 2);
  }
};

/// What a thread, and then a block, has seen.
struct tally {
  error_sums sums;
  std::int64_t finite = 0, mismatches = 0, nonfinite = 0, poisoned = 0;
  several<best<double, std::uint32_t>, record_kinds> records;

  __device__ void merge(const tally& other) {
    sums.merge(other.sums);
    finite += other.finite, mismatches += other.mismatches, nonfinite += other.nonfinite, poisoned += other.poisoned;
    records.merge(other.records);
  }
};

/// What only the exact path touches. It waits in shared memory, to spare registers.
struct rare_tally {
  std::uint32_t mismatches, nonfinite, poisoned, first_mismatch;
};

/// A thread's `tally` while it loops.
template <class Score>
struct running_tally {
  rare_tally& rarely;
  error_sums sums;
  std::uint32_t finite = 0;
  best<Score, std::uint32_t> records[error_kinds] = {{0}, {0}, {0}};

  __device__ tally finish() const {
    const auto record = [&](int kind) { return best<double, std::uint32_t>{records[kind].score, records[kind].place}; };
    return {sums,
            finite,
            rarely.mismatches,
            rarely.nonfinite,
            rarely.poisoned,
            {{record(absolute),
              record(relative),
              record(ulp),
              {rarely.mismatches > 0 ? 1.0 : 0.0, rarely.first_mismatch}}}};
  }
};

template <dtype Reference, dtype Run>
__device__ __forceinline__ verdict judge(const job& work, const match_rule& rule, const distance& element) {
  const tile_pair<Reference, Run> reader{};
  return {reader.x.read(work.tensors.first, element.first), reader.y.read(work.tensors.second, element.second), rule};
}

/// The compiler would otherwise keep the fields that the main loop has read, for a rare path, by spilling them each
/// turn.
__device__ __forceinline__ const tiling& read_afresh(const tiling& plan) {
  const tiling* hidden = &plan;
#if defined(__CUDA_ARCH__)
  asm volatile("" : "+l"(hidden));
#endif
  return *hidden;
}

/// Counts a tile's mismatches, and also measures it if f32 could not.
template <dtype Reference, dtype Run, tile_shape Shape, class Score>
__device__ __forceinline__ void add_exactly(running_tally<Score>& seen, const job& work, const match_rule& rule,
                                            const tiling& plan, std::uint32_t number, bool measured) {
  const tile_place at = read_afresh(plan).locate<Shape>(number);
#pragma unroll 1
  for (auto left = static_cast<std::uint32_t>(at.inside); left != 0; left &= left - 1) {
    const distance element = plan.element(at, __ffs(static_cast<int>(left)) - 1);
    const verdict pair = judge<Reference, Run>(work, rule, element);
    if (pair.score(first_mismatch) > 0) {
      using code = typename decltype(tile_pair<Reference, Run>::y)::code;
      if (seen.rarely.mismatches++ == 0) seen.rarely.first_mismatch = number;
      if (!pair.is_finite()) ++seen.rarely.nonfinite;
      if (reinterpret_cast<const code*>(work.tensors.second.data)[element.second] == poison_code(Run))
        ++seen.rarely.poisoned;
    }
    if (measured || !pair.is_finite()) continue;
    seen.sums.merge({(pair.y - pair.x) * (pair.y - pair.x), pair.x * pair.x, pair.y * pair.y, pair.x * pair.y});
    ++seen.finite;
#pragma unroll
    for (int kind = 0; kind < error_kinds; ++kind)
      seen.records[kind].offer(static_cast<Score>(pair.score(kind)), number);
  }
}

/// Finds the elements behind the block's records, and writes its result.
template <dtype Reference, dtype Run, tile_shape Shape>
__device__ __forceinline__ void finish(const tally& block, const job& work, const match_rule& rule, const tiling& plan,
                                       comparison_state* results) {
  several<best<double, std::uint64_t>, record_kinds> found;
#pragma unroll
  for (int kind = 0; kind < record_kinds; ++kind) {
    visit_warp_tiles<threads, Shape>(plan, block.records.of[kind].place, [&](const distance& element) {
      found.of[kind].offer(judge<Reference, Run>(work, rule, element).score(kind), element.flat);
    });
  }
  const auto& records = merge_block<threads>(found).of;
  __shared__ __align__(8) state_words<comparison_state> storage;
  auto& result = reinterpret_cast<comparison_state&>(storage);
  if (threadIdx.x == 0) result = {block.sums, block.finite, block.mismatches, block.nonfinite, block.poisoned};
  __syncthreads();
  if (const auto kind = static_cast<int>(threadIdx.x); kind < record_kinds && records[kind].score > 0) {
    const auto index = static_cast<std::int64_t>(records[kind].place);
    const verdict at =
        judge<Reference, Run>(work, rule, {work.tensors.first.offset_of(index), work.tensors.second.offset_of(index)});
    const element_pair pair{{at.x}, {at.y}, index};
    if (kind == absolute) result.absolute = {records[kind].score, pair};
    if (kind == relative) result.relative = {records[kind].score, pair};
    if (kind == ulp) result.ulp = {records[kind].score / (2 * rule.ulps.step_of_one), pair};
    if (kind == first_mismatch) result.first_mismatch = pair;
  }
  __syncthreads();
  store_result(result, results);
}

template <dtype Reference, dtype Run, tile_shape Shape>
__global__ void __launch_bounds__(threads)
    compare_tiles(const KS_GRID_CONSTANT job work, const KS_GRID_CONSTANT tiling plan, comparison_state* results) {
  const auto& [reference, run] = work.tensors;
  const tile_share share = share_of(plan);
  // Memory would otherwise be idle while the scale is sampled.
  for (std::uint32_t number = share.first, ahead = 0; ahead < 2 && number < plan.plain_tiles;
       ++ahead, number += share.stride) {
    prefetch_plain(reference, number, plan);
    prefetch_plain(run, number, plan);
  }
  const match_rule& rule = work.settle_rule();
  const float sure_rtol = fminf(static_cast<float>(rule.sure_rtol()), 1e30F);  // Finite, as it multiplies 0.
  const auto sure_atol = static_cast<float>(rule.sure_atol()),
             binade_limit = static_cast<float>(2 / rule.ulps.lowest_binade);

  // The errors between narrow ranges all fit f32.
  using score = std::conditional_t<has_wide_range<Reference> || has_wide_range<Run>, double, float>;
  __shared__ rare_tally rare[threads];
  running_tally<score> seen{rare[threadIdx.x] = {0, 0, 0, ~0U}};
  for (std::uint32_t number = share.first; number < plan.tiles; number += share.stride) {
    tile_pair<Reference, Run> pair;
    int count = pair.length;
    if (Shape == tile_shape::row && number < plan.plain_tiles) {
      pair.x.load_plain(reference, number);
      pair.y.load_plain(run, number);
    } else {
      const tile_place at = plan.locate<Shape>(number);
      count = __popc(static_cast<std::uint32_t>(at.inside));
      if (count == 0) continue;
      if constexpr (Shape == tile_shape::patch) {
        pair.x.load_patch(reference, at.start.first, plan.element_step.first, plan.group_step.first, at.inside);
        pair.y.load_patch(run, at.start.second, plan.element_step.second, plan.group_step.second, at.inside);
      } else {
        pair.x.load(reference, at.start.first, plan.element_step.first, plan.group_step.first, at.inside);
        pair.y.load(run, at.start.second, plan.element_step.second, plan.group_step.second, at.inside);
      }
    }
    const tile_errors t = measure(pair, sure_rtol, binade_limit);
    const bool sound = is_sound(pair, t);
    if (sound) {
      seen.sums.merge({t.error_squares, t.reference_squares, t.run_squares, t.products});
      seen.finite += count;
#pragma unroll
      for (int kind = 0; kind < error_kinds; ++kind) seen.records[kind].offer(t.largest[kind], number);
    }
    if (!sound || t.excess > sure_atol) add_exactly<Reference, Run, Shape>(seen, work, rule, plan, number, sound);
  }
  finish<Reference, Run, Shape>(merge_block<threads>(seen.finish()), work, rule, plan, results);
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

template <dtype Reference, dtype Run>
bool try_tiles(comparison_state& result, const job& work, stream on) {
  using pair = tile_pair<Reference, Run>;
  if (work.tensors.first.type != Reference || work.tensors.second.type != Run) return false;
  const tile_shape shape = best_tile_shape(work.tensors);
  const auto kernel = shape == tile_shape::row ? compare_tiles<Reference, Run, tile_shape::row>
                                               : compare_tiles<Reference, Run, tile_shape::patch>;
  const std::optional<tiling> plan = make_tiling(work.tensors, pair::length, pair::group_length, shape);
  if (plan) result = reduce<comparison_state, threads>(kernel, plan->tiles, on, work, *plan);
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
  const job work{tensors, rule, scale.data<double>()};
  comparison_state state;
  const bool tiled = rule.unit == 1 && (try_common_pairs<dtype::f16, dtype::bf16, dtype::e4m3fn>(state, work, on) ||
                                        try_tiles<dtype::e5m2, dtype::e5m2>(state, work, on) ||
                                        try_tiles<dtype::bf16, dtype::f32>(state, work, on));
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
