// The CUDA kernels of device_kernels.py, which compiles them with NVRTC. An argument switches each fault on.

namespace {

constexpr int warp_size = 32;

__device__ long long thread_index() { return (static_cast<long long>(blockIdx.x) * blockDim.x) + threadIdx.x; }

__device__ float warp_sum(float value) {
  for (int step = warp_size / 2; step > 0; step /= 2) value += __shfl_xor_sync(~0U, value, step);
  return value;
}

}  // namespace

extern "C" __global__ void scale(const float* x, float* out, long long count, float factor) {
  const long long at = thread_index();
  if (at < count) out[at] = x[at] * factor;
}

extern "C" __global__ void scale_by_pointer(const float* x, float* out, long long count, const float* factor) {
  const long long at = thread_index();
  if (at < count) out[at] = x[at] * *factor;
}

extern "C" __global__ void negate_in_fours(const float* x, float* out, long long count, long long uses_vectors) {
  const long long first = 4 * thread_index();
  if (uses_vectors != 0 && first + 4 <= count) {
    const float4 four = *reinterpret_cast<const float4*>(x + first);
    *reinterpret_cast<float4*>(out + first) = make_float4(-four.x, -four.y, -four.z, -four.w);
    return;
  }
  for (long long at = first; at < first + 4 && at < count; ++at) out[at] = -x[at];
}

extern "C" __global__ void negate_rows(const float* x, float* out, long long n, long long row_stride,
                                       long long column_stride, long long wide) {
  const long long row = blockIdx.x;
  const long long start = wide != 0 ? row * row_stride : static_cast<int>(row * row_stride);
  for (long long at = threadIdx.x; at < n; at += blockDim.x) out[(row * n) + at] = -x[start + (at * column_stride)];
}

// One block for each row.
extern "C" __global__ void row_sums(const float* x, float* out, long long n, long long synchronises) {
  __shared__ volatile float of_warps[warp_size];
  float sum = 0;
  for (long long at = threadIdx.x; at < n; at += blockDim.x) sum += x[(blockIdx.x * n) + at];
  sum = warp_sum(sum);
  if (threadIdx.x % warp_size == 0) of_warps[threadIdx.x / warp_size] = sum;
  if (synchronises != 0) __syncthreads();
  if (threadIdx.x >= warp_size) return;
  sum = warp_sum(threadIdx.x < blockDim.x / warp_size ? of_warps[threadIdx.x] : 0.0F);
  if (threadIdx.x == 0) out[blockIdx.x] = sum;
}

extern "C" __global__ void add_rows_atomically(const float* x, float* sums, long long count, long long n) {
  const long long at = thread_index();
  if (at < count) atomicAdd(&sums[at % n], x[at]);
}

// Right only while `out` is not `x`, unless each thread swaps a pair.
extern "C" __global__ void reverse_rows(const float* x, float* out, long long n, long long swaps_pairs) {
  const float* from = x + (blockIdx.x * n);
  float* to = out + (blockIdx.x * n);
  const long long end = swaps_pairs != 0 ? (n + 1) / 2 : n;
  for (long long at = threadIdx.x; at < end; at += blockDim.x) {
    const float left = from[at];
    to[at] = from[n - 1 - at];
    if (swaps_pairs != 0) to[n - 1 - at] = left;
  }
}
