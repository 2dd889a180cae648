// summarize and compare on 1 GiB a tensor, as wall time of the whole call, beside a kernel that only reads as many
// bytes.

#include <cuda_runtime.h>
#include <fnmatch.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <kernelscope/kernelscope.hpp>
#include <map>
#include <thread>

#include "figure.hpp"

namespace ks = kernelscope;

namespace {

constexpr std::int64_t gib = std::int64_t{1} << 30;
constexpr std::int64_t columns = 16384;
constexpr int runs = 41;

void require(cudaError_t status) {
  if (status != cudaSuccess) throw ks::error("reduce_bench", cudaGetErrorString(status));
}

__global__ void only_read(const uint4* data, std::int64_t count, unsigned* sink) {
  unsigned mixed = 0;
  const std::int64_t step = std::int64_t{gridDim.x} * blockDim.x;
#pragma unroll 4
  for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += step) {
    const uint4 words = data[i];
    mixed ^= words.x ^ words.y ^ words.z ^ words.w;
  }
  if (mixed == 0x12345678) *sink = mixed;
}

/// Bell-shaped values times `gain`, which depend only on the position. `rows` above 1 stores them transposed.
__global__ void fill(unsigned char* out, ks::dtype type, std::int64_t count, double gain, std::int64_t rows) {
  const int bytes = ks::info(type).bits / 8;
  for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count;
       i += std::int64_t{gridDim.x} * blockDim.x) {
    std::uint64_t hash = (i % rows * columns + i / rows + 1) * 0x9E3779B97F4A7C15;
    hash = (hash ^ hash >> 31) * 0xBF58476D1CE4E5B9;
    const double sum = static_cast<double>((hash & 0xFFFFF) + (hash >> 20 & 0xFFFFF) + (hash >> 44));
    const std::uint64_t code = ks::encode(type, gain * (sum / 0x1p19 - 3 + 1e-7));
    for (int byte = 0; byte < bytes; ++byte) out[i * bytes + byte] = static_cast<unsigned char>(code >> 8 * byte);
  }
}

class arena {
 public:
  explicit arena(const char* only) : only_(only) {
    require(cudaMalloc(&memory_, 2 * gib + 4));
    require(cudaDeviceGetAttribute(&multiprocessors_, cudaDevAttrMultiProcessorCount, 0));
  }

  ks::tensor_view tensor(int slot, ks::dtype type, std::int64_t count, double gain = 1, bool transposed = false) const {
    const std::int64_t rows = count / columns;
    fill<<<4096, 256>>>(memory_ + slot * gib, type, count, gain, transposed ? rows : 1);
    require(cudaDeviceSynchronize());
    return transposed ? ks::view(memory_ + slot * gib, type, {columns, rows}).transpose(0, 1)
                      : ks::view(memory_ + slot * gib, type, {rows, columns});
  }

  /// The best of several grids.
  double read_seconds(std::int64_t bytes) const {
    const auto [known, is_new] = read_seconds_.emplace(bytes, 1);
    double& best = known->second;
    if (!is_new) return best;
    for (const int blocks_each : {4, 8, 32, 128}) {
      best = std::min(best, median_seconds(runs, [&] {
                        only_read<<<multiprocessors_ * blocks_each, 512>>>(
                            reinterpret_cast<const uint4*>(memory_), bytes / 16,
                            reinterpret_cast<unsigned*>(memory_ + 2 * gib));
                        require(cudaDeviceSynchronize());
                      }));
    }
    return best;
  }

  template <class Job>
  void measure(const std::string& name, std::int64_t bytes, const Job& job) const {
    if (fnmatch(only_, name.c_str(), 0) != 0) return;
    // Jobs that follow each other at once pass the card's power limit, and it then lowers its clock for the next.
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    const double gigabytes = static_cast<double>(bytes) / 1e9;
    report_figure(name, gigabytes / median_seconds(runs, job), "GB/s", "a kernel that only reads",
                  gigabytes / read_seconds(bytes));
  }

  void summarize(const std::string& name, const ks::tensor_view& x) const {
    measure("summarize " + name, x.size_bytes(), [&] { ks::summarize(x); });
  }

  void compare(const std::string& name, const ks::tensor_view& x, const ks::tensor_view& y,
               const ks::tolerance& limits = {}) const {
    measure("compare " + name, x.size_bytes() + y.size_bytes(), [&] { ks::compare(x, y, limits); });
  }

 private:
  const char* only_;
  mutable std::map<std::int64_t, double> read_seconds_;
  unsigned char* memory_ = nullptr;
  int multiprocessors_ = 0;
};

std::int64_t count_in_gib(ks::dtype type) { return gib * 8 / ks::info(type).bits; }

ks::tensor_view sliced(const ks::tensor_view& tensor, std::int64_t margin) {
  return tensor.slice(1, margin, columns - margin);
}

void measure_floats(const arena& gpu, ks::dtype type) {
  const std::string name = ks::info(type).name;
  const std::int64_t count = count_in_gib(type);
  // A gain of one rounding step makes about half of the elements differ, and all match.
  const double gain = 1 + 1.0 / (2 << ks::info(type).mantissa_bits);
  const ks::tensor_view x = gpu.tensor(0, type, count), y = gpu.tensor(1, type, count, gain);
  gpu.summarize(name, x);
  gpu.compare(name, x, y);
  gpu.summarize(name + ", transposed", x.transpose(0, 1));
  gpu.compare(name + ", both transposed", x.transpose(0, 1), y.transpose(0, 1));
  gpu.summarize(name + ", sliced", sliced(x, 512));
  gpu.compare(name + ", sliced", sliced(x, 512), sliced(y, 512));
  gpu.summarize(name + ", sliced off alignment", sliced(x, 1));
  gpu.compare(name + ", sliced off alignment", sliced(x, 1), sliced(y, 1));
  gpu.compare(name + ", one side transposed", x, gpu.tensor(1, type, count, gain, true));
  gpu.compare(name + ", all wrong", x, gpu.tensor(1, type, count, -1));
  ks::fill(y, NAN);
  gpu.compare(name + ", all NaN", x, y);
  if (type == ks::dtype::f32) gpu.compare("f32 against bf16", x, gpu.tensor(1, ks::dtype::bf16, count));
}

void measure_integers(const arena& gpu, ks::dtype type) {
  constexpr double deviation = 30;
  const std::string name = ks::info(type).name;
  const std::int64_t count = count_in_gib(type);
  const ks::tensor_view x = gpu.tensor(0, type, count, deviation);
  gpu.compare(name, x, gpu.tensor(1, type, count, deviation));
  if (type == ks::dtype::i64) gpu.compare("i64 against i32", x, gpu.tensor(1, ks::dtype::i32, count, deviation));
  if (type == ks::dtype::i32) gpu.summarize(name, x);
  if (type == ks::dtype::boolean) return;
  gpu.compare(name + ", off by one", x, gpu.tensor(1, type, count, deviation * 1.005), ks::tolerance::within(0, 1));
  gpu.compare(name + ", all wrong", x, gpu.tensor(1, type, count, -deviation));
}

}  // namespace

/// An argument is a glob that picks jobs by name, for a profiler.
int main(int argc, char** argv) {
  using ks::dtype;
  const arena gpu(argc > 1 ? argv[1] : "*");
  for (const dtype type : {dtype::f32, dtype::f16, dtype::bf16, dtype::e4m3fn, dtype::e5m2}) measure_floats(gpu, type);
  for (const dtype type : {dtype::boolean, dtype::i8, dtype::i16, dtype::i32, dtype::i64}) measure_integers(gpu, type);
  const ks::tensor_view small = gpu.tensor(0, dtype::bf16, columns).slice(1, 0, 4096);
  report_figure("summarize 4,096 values", 1e6 * median_seconds(501, [&] { ks::summarize(small); }), "us");
  report_figure("compare 4,096 values", 1e6 * median_seconds(501, [&] { ks::compare(small, small); }), "us");
}
