#pragma once

#include <cstdint>

#include "engine.hpp"

// Plain kernels, written to be read. Unless a kernel says otherwise, a block has one token and a thread one channel.

namespace example {

template <class T>
__global__ void embed(const std::int32_t* prompt, const float* tokens, const float* positions, T* out) {
  const unsigned at = blockIdx.x * width + threadIdx.x;
  out[at] = T(tokens[prompt[blockIdx.x] * width + threadIdx.x] + positions[at]);
}

template <class T>
__global__ void rms_norm(const T* x, T* out) {
  const T* row = x + blockIdx.x * width;
  float squares = 0;
  for (int i = 0; i < width; ++i) squares += row[i] * row[i];
  out[blockIdx.x * width + threadIdx.x] = T(row[threadIdx.x] / sqrtf(squares / width + norm_epsilon));
}

template <class T>
__global__ void linear(const T* x, const T* matrix, int inputs, T* out) {
  float sum = 0;
  for (int i = 0; i < inputs; ++i) sum += x[blockIdx.x * inputs + i] * matrix[threadIdx.x * inputs + i];
  out[blockIdx.x * blockDim.x + threadIdx.x] = T(sum);
}

/// A block has one tile of queries and one head, and a thread one query.
template <class T>
__global__ void attend(const T* q, const T* k, const T* v, T* out) {
  const unsigned row = blockIdx.x * tile_rows + threadIdx.x, first = blockIdx.y * head_size;
  if (row >= prompt_length) return;
  float scores[prompt_length], largest = -INFINITY, total = 0;
  for (unsigned key = 0; key <= row; ++key) {
    scores[key] = 0;
    for (unsigned i = first; i < first + head_size; ++i) scores[key] += q[row * width + i] * k[key * width + i];
    largest = fmaxf(largest, scores[key]);
  }
  for (unsigned key = 0; key <= row; ++key) total += scores[key] = expf((scores[key] - largest) / sqrtf(head_size));
  for (unsigned i = first; i < first + head_size; ++i) {
    float sum = 0;
    for (unsigned key = 0; key <= row; ++key) sum += scores[key] * v[key * width + i];
    out[row * width + i] = T(sum / total);
  }
}

template <class T>
__global__ void silu(T* x) {
  T& value = x[blockIdx.x * blockDim.x + threadIdx.x];
  value = T(value / (1 + expf(-value)));
}

template <class T>
__global__ void add(T* x, const T* y) {
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  x[at] = T(x[at] + y[at]);
}

}  // namespace example
