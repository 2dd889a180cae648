#pragma once

#include <cstdint>
#include <kernelscope/check.hpp>
#include <kernelscope/trace.hpp>
#include <string>
#include <vector>

// One decoding step of a model with the shape of Llama 3.2 1B: bf16, random weights, one sequence of 512 tokens. It has
// the kernels that a serving engine launches for a block: norm, QKV, rotation, attention, output, norm, gate and up,
// activation, down. The residual sums are fused into the products.

namespace decoder {

constexpr int blocks = 16, width = 2048, hidden = 8192, vocabulary = 128256, context = 512;
constexpr int heads = 32, kv_heads = 8, head_size = 64, kv_width = kv_heads * head_size;

using bf16 = std::uint16_t;

__device__ inline float widen(unsigned code) { return __uint_as_float(code << 16); }
__device__ inline bf16 narrow(float value) { return static_cast<bf16>((__float_as_uint(value) + 0x8000) >> 16); }

__device__ inline float warp_sum(float value) {
  for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

__device__ inline float block_sum(float value) {
  __shared__ float partials[32];
  value = warp_sum(value);
  __syncthreads();
  if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_sum(threadIdx.x % 32 < blockDim.x / 32 ? partials[threadIdx.x % 32] : 0);
}

__device__ inline float dot(uint4 a, uint4 b) {
  const auto pair = [](unsigned x, unsigned y) { return widen(x) * widen(y) + widen(x >> 16) * widen(y >> 16); };
  return pair(a.x, b.x) + pair(a.y, b.y) + pair(a.z, b.z) + pair(a.w, b.w);
}

static __global__ void randomize(bf16* values, std::size_t count, float scale, unsigned seed) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    unsigned bits = (static_cast<unsigned>(i) + seed) * 0x9E3779B1;
    bits = (bits ^ bits >> 15) * 0x85EBCA77;
    values[i] = narrow(static_cast<float>(static_cast<int>(bits ^ bits >> 13)) * 0x1p-31F * scale);
  }
}

static __global__ void norm(const bf16* x, bf16* out) {
  const float a = widen(x[2 * threadIdx.x]), b = widen(x[2 * threadIdx.x + 1]);
  const float scale = rsqrtf(block_sum(a * a + b * b) / width + 1e-5F);
  out[2 * threadIdx.x] = narrow(a * scale);
  out[2 * threadIdx.x + 1] = narrow(b * scale);
}

/// A warp for each row.
template <int Inputs>
__global__ void product(const bf16* matrix, const bf16* x, const bf16* residual, bf16* out) {
  const std::size_t row = blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32;
  const auto* weights = reinterpret_cast<const uint4*>(matrix + row * Inputs) + threadIdx.x % 32;
  const auto* inputs = reinterpret_cast<const uint4*>(x) + threadIdx.x % 32;
  float sum = 0;
#pragma unroll 8
  for (int i = 0; i < Inputs / 8; i += 32) sum += dot(__ldcs(weights + i), __ldg(inputs + i));
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) out[row] = narrow(sum + (residual != nullptr ? widen(residual[row]) : 0));
}

/// A block for each head of Q, K and V. It also appends to the cache.
static __global__ void rotate(bf16* qkv, bf16* cache) {
  bf16* head = qkv + blockIdx.x * head_size + threadIdx.x;
  const float angle = blockIdx.x < heads + kv_heads ? context * __expf(-0.4F * static_cast<float>(threadIdx.x)) : 0;
  const float a = widen(head[0]), b = widen(head[head_size / 2]);
  head[0] = narrow(a * __cosf(angle) - b * __sinf(angle));
  head[head_size / 2] = narrow(a * __sinf(angle) + b * __cosf(angle));
  if (blockIdx.x < heads) return;
  bf16* slot = cache + ((blockIdx.x - heads) * context + context - 1) * head_size + threadIdx.x;
  slot[0] = head[0];
  slot[head_size / 2] = head[head_size / 2];
}

/// A block for each head, and a thread for each position.
static __global__ void attend(const bf16* qkv, const bf16* cache, bf16* out) {
  constexpr int groups = context / head_size;
  __shared__ float weights[context], sums[groups][head_size];
  const bf16* keys = cache + blockIdx.x / (heads / kv_heads) * context * head_size;
  const bf16* values = keys + kv_width * context;
  float score = 0;
  for (int i = 0; i < head_size / 8; ++i) {
    score += dot(reinterpret_cast<const uint4*>(qkv + blockIdx.x * head_size)[i],
                 reinterpret_cast<const uint4*>(keys + threadIdx.x * head_size)[i]);
  }
  weights[threadIdx.x] = __expf(score / 8);
  const float total = block_sum(weights[threadIdx.x]);
  const unsigned group = threadIdx.x / head_size, channel = threadIdx.x % head_size;
  float sum = 0;
#pragma unroll 32
  for (int i = 0; i < head_size; ++i) {
    sum += weights[i * groups + group] * widen(values[(i * groups + group) * head_size + channel]);
  }
  sums[group][channel] = sum;
  __syncthreads();
  if (group > 0) return;
  for (int other = 1; other < groups; ++other) sum += sums[other][channel];
  out[blockIdx.x * head_size + channel] = narrow(sum / total);
}

static __global__ void activate(bf16* gate_and_up) {
  bf16* gate = gate_and_up + blockIdx.x * blockDim.x + threadIdx.x;
  *gate = narrow(widen(*gate) / (1 + __expf(-widen(*gate))) * widen(gate[hidden]));
}

class model {
 public:
  model() {
    for (int block = 0; block < blocks; ++block) {
      weights_.push_back({matrix(width + 2 * kv_width, width), matrix(width, width), matrix(2 * hidden, width),
                          matrix(width, hidden), random(2 * kv_width * context, 1)});
    }
    KS_CHECK(cudaDeviceSynchronize());
  }

  /// With a trace point on each block's output.
  void enqueue_step(cudaStream_t on) const {
    for (int block = 0; block < blocks; ++block) {
      const block_weights& weights = weights_[block];
      const bf16* input = block == 0 ? embedding_ : x_;
      norm<<<1, width / 2, 0, on>>>(input, normed_);
      product<width><<<(width + 2 * kv_width) / 4, 128, 0, on>>>(weights.qkv, normed_, nullptr, wide_);
      rotate<<<heads + 2 * kv_heads, head_size / 2, 0, on>>>(wide_, weights.cache);
      attend<<<heads, context, 0, on>>>(wide_, weights.cache, normed_);
      product<width><<<width / 4, 128, 0, on>>>(weights.out, normed_, input, x_);
      norm<<<1, width / 2, 0, on>>>(x_, normed_);
      product<width><<<2 * hidden / 4, 128, 0, on>>>(weights.gate_and_up, normed_, nullptr, wide_);
      activate<<<hidden / 256, 256, 0, on>>>(wide_);
      product<hidden><<<width / 4, 128, 0, on>>>(weights.down, wide_, x_, x_);
      KS_TRACE("blocks." + std::to_string(block), kernelscope::view(x_, kernelscope::dtype::bf16, {1, width}), on);
    }
    norm<<<1, width / 2, 0, on>>>(x_, normed_);
    product<width><<<vocabulary / 4, 128, 0, on>>>(head_, normed_, nullptr, wide_);
    KS_CHECK(cudaGetLastError());
  }

 private:
  struct block_weights {
    bf16 *qkv, *out, *gate_and_up, *down, *cache;
  };

  bf16* random(std::size_t count, float scale) {
    bf16* values = nullptr;
    KS_CHECK(cudaMalloc(&values, count * sizeof(bf16)));
    randomize<<<1024, 256>>>(values, count, scale, seed_ += 0x1234567);
    return values;
  }
  bf16* matrix(std::size_t rows, int inputs) { return random(rows * inputs, sqrtf(3.0F / static_cast<float>(inputs))); }

  unsigned seed_ = 0;
  std::vector<block_weights> weights_;
  bf16* head_ = matrix(vocabulary, width);
  bf16 *embedding_ = random(width, 1), *x_ = random(width, 1), *normed_ = random(width, 1);
  bf16* wide_ = random(vocabulary, 1);
};

}  // namespace decoder
