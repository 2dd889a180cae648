#include <algorithm>

#include "backend/gpu.hpp"
#include "backend/gpu/vendor.hpp"
#include "backend/scratch.hpp"
#include "backend/step_sums.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::gpu {
namespace {

constexpr int block_threads = 128;
/// Enough threads to fill a card. Each leaves its sums for the host to merge.
constexpr std::int64_t column_threads = 1 << 16;
/// Bounds the pinned memory that the sums of rows take.
constexpr std::int64_t rows_per_launch = 1 << 15;

__device__ double value_at(const layout& values, std::int64_t flat) {
  const std::uint64_t code = values.code_at(flat);
  // The usual dtypes, without the general decoder.
  if (values.type == dtype::f32) return __uint_as_float(static_cast<unsigned>(code));
  if (values.type == dtype::bf16) return __uint_as_float(static_cast<unsigned>(code) << 16);
  return decode(values.type, code);
}

__device__ step_element element_at(const step_operands& step, std::int64_t flat) {
  step_element each{value_at(step.expected, flat), value_at(step.actual, flat)};
  for (int sample = 0; sample < step.samples; ++sample) {
    const double distance = value_at(step.noise[sample], flat) - each.expected;
    each.noise_squares += distance * distance;
  }
  return each;
}

/// A block for each row from `first` on.
template <class Sums>
__global__ void row_kernel(step_operands step, std::int64_t first, const step_row* rows, Sums* out) {
  __shared__ Sums shared[block_threads];
  const std::int64_t row = first + blockIdx.x;
  const step_row known = rows[blockIdx.x];
  Sums sums{};
  for (std::int64_t column = threadIdx.x; column < step.length_of(row); column += block_threads) {
    sums.add(element_at(step, row * step.columns + column), known, step);
  }
  shared[threadIdx.x] = sums;
  for (unsigned half = block_threads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) shared[threadIdx.x].merge(shared[threadIdx.x + half]);
  }
  if (threadIdx.x == 0) out[blockIdx.x] = shared[0];
}

/// A thread for each column, in each of `gridDim.y` ranges of rows.
__global__ void column_kernel(step_operands step, const step_row* rows, step_column_sums* out) {
  // `rows` is host memory, so a block fetches many at once.
  __shared__ double scales[block_threads], weights[block_threads];
  const std::int64_t column = std::int64_t{blockIdx.x} * block_threads + threadIdx.x;
  const std::int64_t end = step.rows * (blockIdx.y + 1) / gridDim.y;
  step_column_sums sums{};
  for (std::int64_t first = step.rows * blockIdx.y / gridDim.y; first < end; first += block_threads) {
    __syncthreads();
    if (first + threadIdx.x < end) {
      scales[threadIdx.x] = rows[first + threadIdx.x].scale;
      weights[threadIdx.x] = rows[first + threadIdx.x].weight;
    }
    __syncthreads();
    for (int i = 0; i < block_threads && first + i < end && column < step.length_of(first + i); ++i) {
      sums.add(element_at(step, (first + i) * step.columns + column), {scales[i], weights[i]}, step);
    }
  }
  if (column < step.columns) out[blockIdx.y * step.columns + column] = sums;
}

}  // namespace

template <class Sums>
std::vector<Sums> sum_rows(const step_operands& step, const std::vector<step_row>& rows, stream on) {
  const scratch known(rows_per_launch * sizeof(step_row)), results(rows_per_launch * sizeof(Sums));
  std::vector<Sums> sums(step.rows);
  for (std::int64_t first = 0; first < step.rows; first += rows_per_launch) {
    const std::int64_t count = std::min(rows_per_launch, step.rows - first);
    std::copy_n(rows.data() + first, count, known.data<step_row>());
    row_kernel<<<static_cast<unsigned>(count), block_threads, 0, native(on)>>>(step, first, known.data<step_row>(),
                                                                               results.data<Sums>());
    check_launch("summing rows");
    synchronize(on);
    std::copy_n(results.data<Sums>(), count, sums.data() + first);
  }
  return sums;
}

template std::vector<size_sums> sum_rows(const step_operands&, const std::vector<step_row>&, stream);
template std::vector<step_error_sums> sum_rows(const step_operands&, const std::vector<step_row>&, stream);

std::vector<step_column_sums> sum_columns(const step_operands& step, const std::vector<step_row>& rows, stream on) {
  const std::int64_t blocks = ceil_div(step.columns, block_threads);
  const std::int64_t ranges = std::clamp<std::int64_t>(column_threads / (blocks * block_threads), 1, step.rows);
  const auto count = static_cast<std::size_t>(ranges * step.columns);
  const scratch known(rows.size() * sizeof(step_row)), parts(count * sizeof(step_column_sums));
  std::copy(rows.begin(), rows.end(), known.data<step_row>());
  const dim3 grid(static_cast<unsigned>(blocks), static_cast<unsigned>(ranges));
  column_kernel<<<grid, block_threads, 0, native(on)>>>(step, known.data<step_row>(), parts.data<step_column_sums>());
  check_launch("summing columns");
  synchronize(on);
  return merge_columns(parts.data<step_column_sums>(), count, step.columns);
}

}  // namespace kernelscope::gpu
