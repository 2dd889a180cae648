// What release 0.2 added for device code. It must compile and link; tests/check runs its like.

#include <kernelscope/check_kernel.hpp>
#include <kernelscope/kernel.cuh>

namespace ks = kernelscope;

namespace {

__global__ void negate(float* values) { values[blockIdx.x] = -values[blockIdx.x]; }

void kernel(const ks::kernel_call& call) { negate<<<call.sizes["n"], 1>>>(call.data<float>(0)); }

void reference(const ks::kernel_call& call) {
  for (std::int64_t at = 0; at < call.sizes["n"]; ++at) call.data<double>(0)[at] *= -1;
}

std::vector<ks::kernel_tensor> inputs(const ks::kernel_sizes& sizes) {
  return {ks::kernel_output(ks::dtype::f32, {sizes["n"]})};
}

}  // namespace

int main() {
  ks::kernel_check_options options;
  options.where = ks::memory::device;
  options.skip = {"empty", "stream", "graph"};
  return ks::check_kernel(kernel, reference, inputs, {{"n", 8}}, options).ok() ? 0 : 1;
}
