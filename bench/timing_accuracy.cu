// The kernels that timing_accuracy.py times, behind a C interface. All run on the null stream.

#include <chrono>
#include <string>

#include "kernelscope/benchmark.hpp"
#include "kernelscope/profile.hpp"

namespace ks = kernelscope;

__global__ void measured_scale(const float4* in, float4* out, long long count) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  if (i < count) out[i] = make_float4(2 * in[i].x, 2 * in[i].y, 2 * in[i].z, 2 * in[i].w);
}

__global__ void measured_chain(const float4* in, float4* out, long long count) {
  const long long i = blockIdx.x * 256LL + threadIdx.x;
  float value = in[i].x;
  for (long long step = 0; step < count; ++step) value = fmaf(value, 0.5F, 1.0F);
  out[i].x = value;
}

extern "C" {

/// Streams `count` vectors, or runs a chain of that many multiply-adds.
void launch(int chain, const float4* in, float4* out, long long count) {
  if (chain != 0) {
    measured_chain<<<128, 256>>>(in, out, count);
  } else {
    measured_scale<<<static_cast<unsigned>((count + 255) / 256), 256>>>(in, out, count);
  }
}

const char* benchmark_json(void (*call)(), int cold) {
  static std::string json;
  ks::benchmark_options options;
  options.cache = cold != 0 ? ks::cache_state::cold : ks::cache_state::warm;
  json = to_json(ks::benchmark(call, options));
  return json.c_str();
}

double stream_scope_seconds() {
  constexpr int scopes = 5000;
  {
    KS_PROFILE("empty", ks::stream());
  }
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < scopes; ++i) {
    KS_PROFILE("empty", ks::stream());
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / scopes;
}
}
