#pragma once

#include "backend/gpu/sweep_adders.cuh"

// A sweep gives a sum for each of some groups of elements. A group may be shared out in parts, whose sums lie a whole
// set of groups apart, and which `join_parts_kernel` adds up. The order of all additions follows from sizes alone.

namespace kernelscope::gpu {

inline constexpr int sweep_threads = 128;

#if defined(KS_BACKEND_HIP)
#define KS_SWEEP_BOUNDS __launch_bounds__(sweep_threads)
#else
/// Left alone, the compiler spends registers on the general ways, and too few warps are left to hide the memory's
/// delay.
#define KS_SWEEP_BOUNDS __launch_bounds__(sweep_threads, 7)
#endif

__device__ __forceinline__ std::int64_t sweep_thread() {
  return std::int64_t{blockIdx.x} * sweep_threads + threadIdx.x;
}
__device__ __forceinline__ std::int64_t sweep_warp() { return sweep_thread() / shuffle_width; }
__device__ __forceinline__ int sweep_lane() { return threadIdx.x % shuffle_width; }

/// Every lane gets it.
template <class Sum>
__device__ __forceinline__ Sum sum_of_lanes(Sum sum) {
#pragma unroll 1
  for (int mask = 1; mask < shuffle_width; mask *= 2) sum += shuffle_xor(sum, mask, shuffle_width);
  return sum;
}

template <class Sum>
__device__ __forceinline__ void store_sum_of_lanes(const Sum& own, Sum* sums) {
  const Sum sum = sum_of_lanes(own);
  if (sweep_lane() == 0) sums[sweep_warp()] = sum;
}

/// Fills in the rows' summaries. Each of `parts` warps takes every so many rows.
__global__ void KS_SWEEP_BOUNDS summarise_rows_kernel(const KS_GRID_CONSTANT sweep_input input, std::int64_t parts,
                                                      sweep::value_sums* sums) {
  if (sweep_warp() >= parts) return;
  sweep::value_sums values;
  for (std::int64_t row = sweep_warp(); row < input.pair.rows; row += parts) {
    sweep::row_sums own;
    visit_row_values(input, row, [&](matrix_place, const sweep::element_values& each) {
      own.add(each);
      values.add(each);
    });
    const float inverse_scale =
        sweep::inverse_row_scale(sum_of_lanes(own.magnitudes), sum_of_lanes(own.nonzero), input.pair.least_scale);
    values.add_row(own, inverse_scale);

    float badness = 0;
    visit_row(input, row, inverse_scale,
              [&](matrix_place, const sweep::element& each) { badness = fmaxf(badness, each.badness()); });
    for (int mask = 1; mask < shuffle_width; mask *= 2)
      badness = fmaxf(badness, shuffle_xor(badness, mask, shuffle_width));
    if (sweep_lane() == 0) input.pair.summaries[row] = {inverse_scale, badness};
  }
  store_sum_of_lanes(values, sums);
}

/// A thread for each row.
__global__ void select_rows_kernel(const KS_GRID_CONSTANT sweep_input input, sweep::selector::state* states) {
  if (sweep_thread() < input.pair.rows) states[sweep_thread()] = input.among.state_of_row(input.pair, sweep_thread());
}

/// For slices of whole rows: `cut` counts in rows, not in elements. A warp for each part of each slice.
template <class Adder, class Sum>
__global__ void KS_SWEEP_BOUNDS add_rows_kernel(const KS_GRID_CONSTANT sweep_input input, Adder adder,
                                                sweep::slicing cut, std::int64_t parts, Sum* sums) {
  const std::int64_t part = sweep_warp() / cut.length, slice = sweep_warp() % cut.length;
  if (part >= parts) return;
  const std::int64_t rows = input.pair.rows / cut.length;
  for (std::int64_t i = part; i < rows; i += parts) {
    const std::int64_t row = cut.flat_of(slice, i);
    const float inverse_scale = input.pair.summaries[row].inverse_scale;
    visit_row(input, row, inverse_scale,
              [&](matrix_place place, const sweep::element& each) { adder.add(input, place, each); });
  }
  adder.finish();
  store_sum_of_lanes(adder.sum, sums);
}

struct row_span {
  std::int64_t first = 0, count = 0;
};

/// A thread for each part of each column, within some rows. There are no more parts than those.
template <class Adder, class Sum>
__global__ void KS_SWEEP_BOUNDS add_columns_kernel(const KS_GRID_CONSTANT sweep_input input, Adder adder, row_span rows,
                                                   std::int64_t parts, Sum* sums) {
  const std::int64_t part = sweep_thread() / input.pair.columns;
  if (part >= parts) return;
  const auto column = static_cast<int>(sweep_thread() % input.pair.columns);
  visit_column(input, column, rows.first + rows.count * part / parts, rows.first + rows.count * (part + 1) / parts,
               [&](matrix_place place, const sweep::element& each) { adder.add(input, place, each); });
  adder.finish();
  sums[sweep_thread()] = adder.sum;
}

/// The elements of a group: `height` runs of `width`, which start `step` apart.
struct group_runs {
  std::int64_t first, height, width, step;
};

__device__ inline group_runs runs_of(const sweep::slicing& cut, std::int64_t size, std::int64_t slice) {
  const std::int64_t period = cut.length * cut.inner;
  return {slice * cut.inner, size / period, cut.inner, period};
}

__device__ inline group_runs runs_of(const sweep::block_grid& grid, std::int64_t /*size*/, std::int64_t block) {
  const std::int64_t top = block / grid.across() * grid.rows, left = block % grid.across() * grid.columns;
  return {top * grid.width + left, sweep::smaller(grid.rows, grid.height - top),
          sweep::smaller(grid.columns, grid.width - left), grid.width};
}

/// For any slices or blocks, at several times the cost. A warp for each part of each group.
template <class Adder, class Groups, class Sum>
__global__ void KS_SWEEP_BOUNDS add_groups_kernel(const KS_GRID_CONSTANT sweep_input input, Adder adder, Groups groups,
                                                  std::int64_t count, std::int64_t parts, Sum* sums) {
  const std::int64_t part = sweep_warp() / count;
  if (part >= parts) return;
  const group_runs runs = runs_of(groups, input.pair.size, sweep_warp() % count);
  for (std::int64_t i = part * shuffle_width + sweep_lane(); i < runs.height * runs.width; i += parts * shuffle_width) {
    const std::int64_t flat = runs.first + i / runs.width * runs.step + i % runs.width;
    visit_element(input, flat, [&](matrix_place place, const sweep::element& each) { adder.add(input, place, each); });
  }
  adder.finish();
  store_sum_of_lanes(adder.sum, sums);
}

/// A warp for each group. Its sum replaces that of its first part.
template <class Sum>
__global__ void join_parts_kernel(std::int64_t count, std::int64_t parts, Sum* sums) {
  if (sweep_warp() >= count) return;
  Sum sum{};
  for (std::int64_t part = sweep_lane(); part < parts; part += shuffle_width) sum += sums[part * count + sweep_warp()];
  store_sum_of_lanes(sum, sums);
}

__global__ void pick_elements_kernel(const KS_GRID_CONSTANT sweep::weighed_pair pair, const std::int64_t* flats,
                                     std::int64_t count, sweep::picked_element* picked) {
  if (sweep_thread() < count) picked[sweep_thread()] = sweep::pick_at(pair, flats[sweep_thread()]);
}

}  // namespace kernelscope::gpu
