// Kernels written with kernel.cuh beside the same kernels written raw, the divider beside the hardware's division, and
// the in-kernel log beside device printf.

#include <cuda_fp16.h>
#include <unistd.h>

#include <cstdint>
#include <kernelscope/kernel.cuh>
#include <kernelscope/kernel_log.hpp>

#include "figure.hpp"

namespace ks = kernelscope;

namespace {

constexpr int gib = 1 << 30, threads = 256, blocks = 4096, row_length = 1024;

__global__ void axpy_raw(float* y, const float* x, float a, int n) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) y[i] += a * x[i];
}

__global__ void axpy(float* y, const float* x, float a, int n) {
  for (auto i : ks::grid_range(n)) y[i] += a * x[i];
}

__global__ void scale_raw(uint4* out, const uint4* in, float a, std::int64_t n) {
  const std::int64_t step = std::int64_t{gridDim.x} * blockDim.x;
  for (std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < n; i += step) {
    uint4 words = __ldg(in + i);
    auto* pairs = reinterpret_cast<__half2*>(&words);
    for (int k = 0; k < 4; ++k) pairs[k] = __floats2half2_rn(__low2float(pairs[k]) * a, __high2float(pairs[k]) * a);
    out[i] = words;
  }
}

using halves = ks::aligned_vector<__half, 8>;

__global__ void scale(halves* out, const halves* in, float a, std::int64_t n) {
  for (auto i : ks::grid_range(n)) out[i] = ks::load_readonly(in + i) * a;
}

__global__ void row_sums_raw(float* sums, const float4* rows, int vectors) {
  __shared__ float partials[32], total;
  float sum = 0;
  for (int i = threadIdx.x; i < vectors; i += blockDim.x) {
    const float4 v = rows[std::size_t{blockIdx.x} * vectors + i];
    sum += v.x + v.y + v.z + v.w;
  }
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
  if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x < 32) {
    sum = threadIdx.x < blockDim.x / 32 ? partials[threadIdx.x] : 0;
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    if (threadIdx.x == 0) total = sum;
  }
  __syncthreads();
  if (threadIdx.x == blockDim.x - 1) sums[blockIdx.x] = total;
}

using floats = ks::aligned_vector<float, 4>;

__global__ void row_sums(float* sums, const floats* rows, int vectors) {
  float sum = 0;
  for (auto i : ks::block_range(vectors)) {
    const floats v = rows[std::size_t{blockIdx.x} * vectors + i];
    sum += v[0] + v[1] + v[2] + v[3];
  }
  sum = ks::block_reduce(sum);
  if (threadIdx.x == blockDim.x - 1) sums[blockIdx.x] = sum;
}

/// Splits flat indices over three axes, as a strided copy does. It touches no memory, so that division is all it costs.
template <class T, class Divisor>
__global__ void split_indices(T* sink, T first, T n, Divisor inner, Divisor middle) {
  T mixed = 0;
  for (auto i : ks::grid_range(n)) {
    const T index = first + i, rest = index / inner;
    mixed ^= index % inner + 3 * (rest % middle) + 5 * (rest / middle);
  }
  if (mixed == 0x12345678) *sink = mixed;
}

template <class T>
__global__ void split_indices_by_divmod(T* sink, T first, T n, ks::divider<T> inner, ks::divider<T> middle) {
  T mixed = 0;
  for (auto i : ks::grid_range(n)) {
    const auto [rest, x] = inner.divmod(first + i);
    const auto [z, y] = middle.divmod(rest);
    mixed ^= x + 3 * y + 5 * z;
  }
  if (mixed == 0x12345678) *sink = mixed;
}

__global__ void fill(std::uint32_t* out, int n) {
  // Ordinary values, both as one float and as two halves.
  for (auto i : ks::grid_range(n)) out[i] = (i * 0x9E3779B9U & 0x83FF83FFU) | 0x3C003C00U;
}

__global__ void nothing(int) {}

__global__ void printf_lines() {
  printf("[block %u thread %u] row %d has sum %g\n", blockIdx.x, threadIdx.x, int(blockIdx.x), threadIdx.x * 0.37F);
}

__global__ void log_lines(ks::log_writer log) {
  KS_LOG(log, "row {} has sum {}", int(blockIdx.x), threadIdx.x * 0.37F);
}

template <class Job>
double device_milliseconds(const Job& job) {
  cudaEvent_t start = nullptr, stop = nullptr;
  KS_CHECK(cudaEventCreate(&start));
  KS_CHECK(cudaEventCreate(&stop));
  // The first run keeps the device busy while the second is enqueued.
  job();
  KS_CHECK(cudaEventRecord(start));
  job();
  KS_CHECK(cudaEventRecord(stop));
  KS_CHECK(cudaEventSynchronize(stop));
  float milliseconds = 0;
  KS_CHECK(cudaEventElapsedTime(&milliseconds, start, stop));
  KS_CHECK(cudaEventDestroy(start));
  KS_CHECK(cudaEventDestroy(stop));
  return milliseconds;
}

/// The two take turns, so that a drift of the clocks reaches both.
template <class Ours, class Theirs>
void race(const std::string& name, const Ours& ours, const char* against, const Theirs& theirs) {
  std::vector<double> our_times, their_times;
  for (int run = 0; run < 21; ++run) {
    our_times.push_back(device_milliseconds(ours));
    their_times.push_back(device_milliseconds(theirs));
  }
  std::sort(our_times.begin(), our_times.end());
  std::sort(their_times.begin(), their_times.end());
  report_figure(name, our_times[10], "ms", against, their_times[10]);
}

template <class T>
void race_division(const std::string& name, void* sink, T first) {
  const T n = 1 << 28, inner = 768, middle = 45;
  using divider = ks::divider<T>;
  auto* const out = static_cast<T*>(sink);
  const auto built_in = [&] { split_indices<<<blocks, threads>>>(out, first, n, inner, middle); };
  race(
      name + ", by divmod",
      [&] { split_indices_by_divmod<<<blocks, threads>>>(out, first, n, divider(inner), divider(middle)); },
      "built-in division", built_in);
  race(
      name + ", by / and %",
      [&] { split_indices<<<blocks, threads>>>(out, first, n, divider(inner), divider(middle)); }, "built-in division",
      built_in);
}

void race_kernels() {
  void *a = nullptr, *b = nullptr;
  for (void** buffer : {&a, &b}) {
    KS_CHECK(cudaMalloc(buffer, gib));
    ks::launch(fill, {blocks, threads}, static_cast<std::uint32_t*>(*buffer), gib / 4);
  }
  auto *const y = static_cast<float*>(a), *const x = static_cast<float*>(b);
  race(
      "f32 axpy of 1 GiB", [&] { ks::launch(axpy, {blocks, threads}, y, x, 0.5F, gib / 4); }, "raw kernel",
      [&] { axpy_raw<<<blocks, threads>>>(y, x, 0.5F, gib / 4); });
  race(
      "f16 vector scale of 1 GiB",
      [&] { ks::launch(scale, {blocks, threads}, static_cast<halves*>(a), static_cast<halves*>(b), 0.5F, gib / 16); },
      "raw kernel",
      [&] { scale_raw<<<blocks, threads>>>(static_cast<uint4*>(a), static_cast<uint4*>(b), 0.5F, gib / 16); });
  for (const int length : {row_length, 4 * row_length}) {
    const int rows = gib / 4 / length;
    race(
        "f32 sums of rows of " + std::to_string(length) + " in 1 GiB",
        [&] { ks::launch(row_sums, {rows, threads}, y, static_cast<floats*>(b), length / 4); }, "raw kernel",
        [&] { row_sums_raw<<<rows, threads>>>(y, static_cast<float4*>(b), length / 4); });
  }
  race_division<std::uint32_t>("u32 divider, 2^28 indices", a, 0);
  race_division<std::int32_t>("i32 divider, 2^28 indices", a, 0);
  race_division<std::uint64_t>("u64 divider, 2^28 indices below 2^32", a, 0);
  race_division<std::uint64_t>("u64 divider, 2^28 indices above 2^32", a, std::uint64_t{1} << 40);
  race_division<std::int64_t>("i64 divider, 2^28 indices below 2^32", a, 0);
  KS_CHECK(cudaFree(a));
  KS_CHECK(cudaFree(b));
}

template <class Launch>
double microseconds_to_enqueue(const Launch& launch) {
  constexpr int launches = 200;
  std::vector<double> times;
  for (int run = 0; run < 51; ++run) {
    KS_CHECK(cudaDeviceSynchronize());
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < launches; ++i) launch();
    times.push_back(std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2] / launches;
}

void race_launches() {
  for (const std::size_t shared : {0, 1024}) {
    const double raw = microseconds_to_enqueue([&] { nothing<<<1, 32, shared>>>(0); });
    const double ours = microseconds_to_enqueue([&] { ks::launch(nothing, {1, 32, shared}, 0); });
    report_figure(shared == 0 ? "launch" : "launch with dynamic shared memory", ours, "us", "<<<>>>", raw);
  }
}

/// Runs the job once with standard output sent to a file, which must get a line from each thread.
template <class Job>
double seconds_to_file(const Job& job) {
  std::FILE* const file = std::tmpfile();
  const int terminal = dup(STDOUT_FILENO);
  if (file == nullptr || terminal < 0) throw ks::error("kernel_bench", "cannot open a temporary file");
  dup2(fileno(file), STDOUT_FILENO);
  const auto start = std::chrono::steady_clock::now();
  job();
  KS_CHECK(cudaDeviceSynchronize());
  std::fflush(stdout);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  dup2(terminal, STDOUT_FILENO);
  close(terminal);
  int lines = 0;
  if (std::fseek(file, 0, SEEK_SET) == 0) {
    for (int character = 0; (character = getc_unlocked(file)) != EOF;) lines += character == '\n' ? 1 : 0;
  }
  std::fclose(file);
  if (lines != blocks * threads) throw ks::error("kernel_bench", std::to_string(lines) + " lines arrived");
  return taken.count();
}

void race_logs() {
  const double with_printf = seconds_to_file([] { printf_lines<<<blocks, threads>>>(); });
  ks::kernel_log log;
  const double with_log = seconds_to_file([&] {
    ks::launch(log_lines, {blocks, threads}, log.writer());
    log.print();
  });
  report_figure("2^20 log lines to a file", with_log, "s", "device printf", with_printf);
  report_figure("making and freeing a 64 MiB log", median_seconds(3, [] { const ks::kernel_log other; }), "s");
  report_figure("2^20 log lines, the kernel alone",
                device_milliseconds([&] { ks::launch(log_lines, {blocks, threads}, log.writer()); }), "ms");
}

}  // namespace

int main() {
  // Once its buffer overflows, printf loses lines and takes minutes.
  KS_CHECK(cudaDeviceSetLimit(cudaLimitPrintfFifoSize, std::size_t{512} << 20));
  race_kernels();
  race_launches();
  race_logs();
}
