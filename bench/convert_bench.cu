// Conversion of 1 GiB beside a device-to-device copy, and the time to print the corners of 10 GiB.

#include <cuda_runtime_api.h>

#include <cmath>

#include "figure.hpp"
#include "kernelscope/check.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/fill.hpp"
#include "kernelscope/print.hpp"

namespace ks = kernelscope;
using ks::dtype;

namespace {

constexpr std::int64_t gib = std::int64_t{1} << 30;

/// Bytes read plus bytes written. Several runs to each wait, so that launch and wait cost next to nothing.
template <class Job>
double gigabytes_per_second(std::int64_t bytes, const Job& job) {
  constexpr int batch = 8;
  const double seconds = median_seconds(5, [&] {
    for (int i = 0; i < batch; ++i) job();
    KS_CHECK(cudaDeviceSynchronize());
  });
  return static_cast<double>(bytes) * batch / seconds / 1e9;
}

double copy_bandwidth() {
  const ks::buffer from(ks::memory::device, dtype::f32, {gib / 4}), to(ks::memory::device, dtype::f32, {gib / 4});
  ks::fill_normal(from, 0, 1, 1);
  return gigabytes_per_second(2 * gib,
                              [&] { KS_CHECK(cudaMemcpyAsync(to.data(), from.data(), gib, cudaMemcpyDefault)); });
}

/// The wider side is 1 GiB.
void measure_conversion(dtype from, dtype to, double copy) {
  const std::int64_t count = gib * 8 / std::max(ks::info(from).bits, ks::info(to).bits);
  const ks::buffer source(ks::memory::device, from, {count}), destination(ks::memory::device, to, {count});
  ks::fill_normal(source, 0, 1, 1);
  const std::int64_t bytes = source.view().size_bytes() + destination.view().size_bytes();
  report_figure(std::string("convert ") + ks::info(from).name + " to " + ks::info(to).name,
                gigabytes_per_second(bytes, [&] { ks::convert(source, destination); }), "GB/s", "cudaMemcpy", copy);
}

/// Infinity takes the slow way round the vector kernels.
void measure_mask(double copy) {
  const ks::dims shape{16384, 16384};
  const ks::buffer source(ks::memory::device, dtype::f32, shape), destination(ks::memory::device, dtype::bf16, shape);
  ks::fill_normal(source, 0, 1, 1);
  ks::fill(source.view().slice(1, 8192, 16384), -INFINITY);
  report_figure("convert f32 to bf16, half of it -inf",
                gigabytes_per_second(gib * 3 / 2, [&] { ks::convert(source, destination); }), "GB/s", "cudaMemcpy",
                copy);
}

void measure_corners(dtype type, const ks::dims& shape) {
  const ks::buffer tensor(ks::memory::device, type, shape);
  ks::fill_uniform(tensor, -4, 4, 1);
  ks::print_options options;
  options.summary = false;
  report_figure("print the corners of 10 GiB, " + ks::to_string(shape) + " " + ks::info(type).name,
                1e6 * median_seconds(21, [&] { ks::to_string(tensor, options); }), "us");
}

}  // namespace

int main() {
  const double copy = copy_bandwidth();
  const dtype fast[] = {dtype::f32, dtype::f16, dtype::bf16, dtype::e4m3fn, dtype::e5m2};
  for (const dtype from : fast) {
    for (const dtype to : fast) {
      if (from != to && ks::info(from).bits + ks::info(to).bits > 16) measure_conversion(from, to, copy);
    }
  }
  measure_conversion(dtype::f64, dtype::f32, copy);
  measure_conversion(dtype::f32, dtype::i8, copy);
  measure_conversion(dtype::f32, dtype::e2m1, copy);
  measure_mask(copy);
  measure_corners(dtype::f32, {40960, 65536});
  measure_corners(dtype::bf16, {40, 32768, 32, 128});
}
