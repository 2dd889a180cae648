#pragma once

#include "backend/gpu/block_merge.cuh"
#include "backend/gpu/compare_tile.cuh"

// What the threads of a tiled comparison keep, and how a block turns that into its result. The largest errors are
// ranked by tile, and only measured in f64 at the end.

namespace kernelscope::gpu {

/// The largest errors, and then the first mismatch, which scores 1 like every other.
inline constexpr int first_mismatch = error_kinds;
inline constexpr int record_kinds = error_kinds + 1;

/// One pair of elements, read from memory and judged in f64 as on the host.
template <class Pair>
struct exact_pair : element_pair {
  __device__ __forceinline__ exact_pair(const layout_pair& tensors, const distance& element)
      : element_pair{exact_value{decltype(Pair::x)::read(tensors.first, element.first)},
                     exact_value{decltype(Pair::y)::read(tensors.second, element.second)}, element.flat} {}

  /// Its score for a record, in the units of `tile_errors`. It has none unless that is above 0.
  __device__ __forceinline__ double score(int kind, const match_rule& rule) const {
    if (kind == gpu::first_mismatch) return matches(rule) ? 0 : 1;
    if (!is_finite() || error() == 0) return 0;
    if (kind == absolute) return error();
    return error() / (kind == relative ? magnitude() : rule.ulps.binade_of(magnitude()) / 2);
  }

  __device__ __forceinline__ bool matches(const match_rule& rule) const {
    if (is_finite()) return rule.allows(error(), magnitude());
    return reference.high == run.high || (reference.is_nan() && run.is_nan() && rule.equal_nan);
  }
};

/// What a thread, and then a block, has seen.
struct tally {
  error_sums sums;
  /// `unmeasured` counts the pairs with a NaN or an infinity, and `nonfinite` the mismatches among them.
  std::int64_t unmeasured = 0, mismatches = 0, nonfinite = 0, poisoned = 0;
  several<best<double, std::uint32_t>, record_kinds> records;

  __device__ void merge(const tally& other) {
    sums.merge(other.sums);
    unmeasured += other.unmeasured, mismatches += other.mismatches;
    nonfinite += other.nonfinite, poisoned += other.poisoned;
    records.merge(other.records);
  }
};

struct mismatch_tally {
  std::uint32_t count, nonfinite, poisoned, first_tile;

  __device__ static mismatch_tally none() { return {0, 0, 0, ~0U}; }

  __device__ void add(const mismatch_tally& later) {
    *this = {count + later.count, nonfinite + later.nonfinite, poisoned + later.poisoned,
             count == 0 ? later.first_tile : first_tile};
  }
};

/// A thread's `tally` while it loops.
template <class Pair>
struct running_tally {
  using real = typename Pair::real;
  /// The errors between narrow ranges all fit f32.
  using score =
      std::conditional_t<has_wide_range<Pair::reference_type> || has_wide_range<Pair::run_type>, double, real>;

  /// What seldom changes waits in shared memory. One register spilled in each turn would cost a third of the speed.
  struct shared_part {
    score scores[error_kinds];
    /// The tiles that have them.
    std::uint32_t places[error_kinds];
    std::uint32_t unmeasured;
    mismatch_tally mismatches;
  };

  shared_part& shared;
  error_sums sums;

  __device__ explicit running_tally(shared_part& own) : shared(own) {
    shared = {{0, 0, 0}, {~0U, ~0U, ~0U}, 0, mismatch_tally::none()};
  }

  /// For tiles in rising order.
  __device__ __forceinline__ void offer(int kind, score candidate, std::uint32_t number) {
    if (candidate > shared.scores[kind]) shared.scores[kind] = candidate, shared.places[kind] = number;
  }

  __device__ __forceinline__ void add(const tile_sums<real>& tile) {
    sums.merge({tile.error_squares, tile.reference_squares, tile.run_squares, tile.products});
  }

  __device__ __forceinline__ void add(const tile_errors<real>& tile, std::uint32_t number) {
    add(tile.sums);
    offer(absolute, tile.largest_absolute, number);
    offer(relative, tile.largest_relative, number);
    if constexpr (Pair::holds_floats) offer(ulp, tile.largest_ulp, number);
  }

  /// For the errors that `measure` has set apart.
  __device__ __forceinline__ void add_error_at_zero(float error, const match_rule& rule, std::uint32_t number) {
    if (error == 0) return;
    offer(relative, INFINITY, number);
    offer(ulp, static_cast<score>(error) * twice_inverse_lowest_binade(rule), number);
  }

  __device__ __forceinline__ void add(const exact_pair<Pair>& pair, const match_rule& rule, std::uint32_t number) {
    const double x = pair.reference.high, y = pair.run.high;
    sums.merge({(y - x) * (y - x), x * x, y * y, x * y});
#pragma unroll
    for (int kind = 0; kind < error_kinds; ++kind) {
      offer(kind, static_cast<score>(pair.score(kind, rule)), number);
    }
  }

  __device__ tally finish() const {
    const auto record = [&](int kind) { return best<double, std::uint32_t>{shared.scores[kind], shared.places[kind]}; };
    const mismatch_tally& mismatches = shared.mismatches;
    return {sums,
            shared.unmeasured,
            mismatches.count,
            mismatches.nonfinite,
            mismatches.poisoned,
            {{record(absolute),
              record(relative),
              record(Pair::holds_floats ? ulp : absolute),  // Between integers, an ULP is 1.
              {mismatches.count > 0 ? 1.0 : 0.0, mismatches.first_tile}}}};
  }
};

/// Finds the elements behind the block's records, and writes its result. Every thread of the block must call it.
template <class Pair>
__device__ __forceinline__ void finish_block(const tally& block, const layout_pair& tensors, const match_rule& rule,
                                             const tiling& plan, comparison_state* results) {
  // Each record is looked for by its own part of the block.
  constexpr int searchers = Pair::threads / record_kinds;
  const int own_kind = static_cast<int>(threadIdx.x) / searchers;
  best<double, std::uint64_t> own;
  visit_warp_tiles<searchers>(plan, block.records.of[own_kind].place, [&](const distance& element) {
    own.offer(exact_pair<Pair>(tensors, element).score(own_kind, rule), element.flat);
  });
  several<best<double, std::uint64_t>, record_kinds> found;
#pragma unroll
  for (int kind = 0; kind < record_kinds; ++kind) {
    if (kind == own_kind) found.of[kind] = own;
  }
  const auto& records = merge_block<Pair::threads>(found).of;

  __shared__ __align__(8) state_words<comparison_state> storage;
  auto& result = reinterpret_cast<comparison_state&>(storage);
  // Only the total of the blocks' counts has a meaning.
  const std::int64_t finite = (blockIdx.x == 0 ? tensors.first.size : 0) - block.unmeasured;
  if (threadIdx.x == 0) result = {block.sums, finite, block.mismatches, block.nonfinite, block.poisoned};
  __syncthreads();
  if (const auto kind = static_cast<int>(threadIdx.x); kind < record_kinds && records[kind].score > 0) {
    const auto index = static_cast<std::int64_t>(records[kind].place);
    const element_pair pair =
        exact_pair<Pair>(tensors, {tensors.first.offset_of(index), tensors.second.offset_of(index), index});
    if (kind == absolute) result.absolute = {records[kind].score, pair};
    if (kind == relative) result.relative = {records[kind].score, pair};
    if (kind == ulp) result.ulp = {records[kind].score / (2 * rule.ulps.step_of_one), pair};
    if (kind == first_mismatch) result.first_mismatch = pair;
  }
  __syncthreads();
  store_result(result, results);
}

}  // namespace kernelscope::gpu
