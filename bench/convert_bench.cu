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
  constexpr int batch = 4;
  const double seconds = median_seconds(3, [&] {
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

/// The pairs that are reported by name. PyTorch is timed on those that it has.
bool is_listed(dtype from, dtype to) {
  const auto is_common = [](dtype type) {
    return type == dtype::f32 || type == dtype::f16 || type == dtype::bf16 || type == dtype::e4m3fn ||
           type == dtype::e5m2;
  };
  if (from == dtype::f32 && (to == dtype::i8 || to == dtype::e2m1)) return true;
  return (from == dtype::f64 && to == dtype::f32) || (is_common(from) && is_common(to));
}

/// The wider side is 1 GiB.
void measure_conversions(double copy, bool lists_all) {
  const ks::buffer input(ks::memory::device, dtype::u8, {gib}), output(ks::memory::device, dtype::u8, {gib});
  std::vector<std::pair<double, std::string>> rates;
  for (const dtype from : ks::all_dtypes) {
    const auto elements = [](const ks::buffer& bytes, dtype type, int widest) {
      return ks::view(bytes.data(), type, {gib * 8 / widest});
    };
    ks::fill_normal(elements(input, from, ks::info(from).bits), 0, ks::is_floating(from) ? 1 : 30, 1);
    for (const dtype to : ks::all_dtypes) {
      if (from == to) continue;
      const int widest = std::max(ks::info(from).bits, ks::info(to).bits);
      const ks::tensor_view source = elements(input, from, widest), destination = elements(output, to, widest);
      const double rate = gigabytes_per_second(source.size_bytes() + destination.size_bytes(),
                                               [&] { ks::convert(source, destination); });
      const std::string name = std::string("convert ") + ks::info(from).name + " to " + ks::info(to).name;
      if (lists_all || is_listed(from, to)) report_figure(name, rate, "GB/s", "cudaMemcpy", copy);
      rates.emplace_back(rate, name);
    }
  }
  std::sort(rates.begin(), rates.end());
  std::fprintf(stderr, "The slowest of %zu pairs: %s\n", rates.size(), rates.front().second.c_str());
  report_figure("convert, the slowest of all pairs", rates.front().first, "GB/s", "cudaMemcpy", copy);
  report_figure("convert, the median of all pairs", rates[rates.size() / 2].first, "GB/s", "cudaMemcpy", copy);
}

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

/// With any argument, it reports every pair of dtypes.
int main(int argc, char** /*argv*/) {
  const double copy = copy_bandwidth();
  measure_conversions(copy, argc > 1);
  measure_mask(copy);
  measure_corners(dtype::f32, {40960, 65536});
  measure_corners(dtype::bf16, {40, 32768, 32, 128});
}
