// The example engine's kernels against their formulas, and the faults that only a device has.

#include <algorithm>
#include <cmath>
#include <vector>

#include "../../examples/engine/cuda_kernels.cuh"
#include "kernelscope/fill.hpp"
#include "kernelscope/narrow_float.hpp"
#include "kernelscope/testing.hpp"
#include "support/gpu.hpp"

namespace {

using example::head_size;
using example::prompt_length;
using example::width;
using ks::bf16;
using ks::dtype;
using ks::kernel_call;
using ks::kernel_input;
using ks::kernel_output;
using ks::kernel_sizes;

using ExampleKernels = gpu_test;
using DeviceFaults = gpu_test;

ks::kernel_check_options on_device() {
  ks::kernel_check_options options;
  options.where = ks::memory::device;
  return options;
}

KS_GPU(Stream_t) stream_of(const kernel_call& call) { return ks::gpu::native(call.on); }

/// A launch of no blocks is an error, which refuses the case.
void check_launch() { ks::gpu::check(KS_GPU(GetLastError)(), "launching"); }

std::vector<ks::kernel_tensor> one_in_one_out(const kernel_sizes& sizes) {
  return {kernel_input(dtype::bf16, {sizes["tokens"], width}), kernel_output(dtype::bf16, {sizes["tokens"], width})};
}

void launch_rms_norm(const kernel_call& call, KS_GPU(Stream_t) on) {
  example::rms_norm<<<call.sizes["tokens"], width, 0, on>>>(call.data<bf16>(0), call.data<bf16>(1));
  check_launch();
}

void rms_norm_reference(const kernel_call& call) {
  for (std::int64_t token = 0; token < call.sizes["tokens"]; ++token) {
    const double* x = call.data<double>(0) + token * width;
    double mean_square = 0;
    for (int i = 0; i < width; ++i) mean_square += x[i] * x[i] / width;
    const double scale = 1 / std::sqrt(mean_square + example::norm_epsilon);
    std::transform(x, x + width, call.data<double>(1) + token * width, [&](double value) { return value * scale; });
  }
}

void attention_reference(const kernel_call& call) {
  const double *q = call.data<double>(0), *k = call.data<double>(1), *v = call.data<double>(2);
  for (int start = 0; start < prompt_length * width; start += head_size) {
    const int first = start % width;
    std::vector<double> weights(start / width + 1);
    for (std::size_t key = 0; key < weights.size(); ++key) {
      for (int i = 0; i < head_size; ++i) weights[key] += q[start + i] * k[key * width + first + i];
    }
    const double largest = *std::max_element(weights.begin(), weights.end());
    double total = 0;
    for (double& weight : weights) total += weight = std::exp((weight - largest) / std::sqrt(head_size));
    for (int i = 0; i < head_size; ++i) {
      double sum = 0;
      for (std::size_t key = 0; key < weights.size(); ++key) sum += weights[key] * v[key * width + first + i];
      call.data<double>(3)[start + i] = sum / total;
    }
  }
}

ks::kernel_check check_attention(bool has_bug) {
  const auto kernel = [&](const kernel_call& call) {
    const dim3 grid(example::attention_tiles(2, {true, has_bug}), example::head_count);
    example::attend<<<grid, example::tile_rows, 0, stream_of(call)>>>(call.data<bf16>(0), call.data<bf16>(1),
                                                                      call.data<bf16>(2), call.data<bf16>(3));
  };
  const auto inputs = [](const kernel_sizes&) {
    std::vector<ks::kernel_tensor> all(3, kernel_input(dtype::bf16, {prompt_length, width}));
    all.push_back(kernel_output(dtype::bf16, {prompt_length, width}));
    return all;
  };
  return ks::check_kernel(kernel, attention_reference, inputs, {}, on_device());
}

TEST_F(ExampleKernels, RmsNormIsRightOnAnyStreamAndInAnyBatch) {
  ks::kernel_check_options options = on_device();
  options.batch = "tokens";
  const ks::kernel_check result =
      ks::check_kernel([](const kernel_call& call) { launch_rms_norm(call, stream_of(call)); }, rms_norm_reference,
                       one_in_one_out, {{"tokens", 8}}, options);
  ASSERT_TRUE(result.ok()) << ks::to_string(result);
  for (const char* name : {"tokens=8 stream", "tokens=8 graph", "tokens=8 row_alone"}) {
    const auto has_passed = [&](const ks::kernel_case& each) { return each.name == name && each.outcome == "passed"; };
    EXPECT_TRUE(std::any_of(result.cases.begin(), result.cases.end(), has_passed)) << name;
  }
}

TEST_F(ExampleKernels, Linear) {
  const auto kernel = [](const kernel_call& call) {
    example::linear<<<call.sizes["m"], call.sizes["n"], 0, stream_of(call)>>>(
        call.data<bf16>(0), call.data<bf16>(1), static_cast<int>(call.sizes["k"]), call.data<bf16>(2));
    check_launch();
  };
  const auto reference = [](const kernel_call& call) {
    const std::int64_t n = call.sizes["n"], k = call.sizes["k"];
    const double *x = call.data<double>(0), *matrix = call.data<double>(1);
    for (std::int64_t at = 0; at < call.sizes["m"] * n; ++at) {
      double sum = 0;
      for (std::int64_t i = 0; i < k; ++i) sum += x[at / n * k + i] * matrix[at % n * k + i];
      call.data<double>(2)[at] = sum;
    }
  };
  const auto inputs = [](const kernel_sizes& sizes) {
    return std::vector{kernel_input(dtype::bf16, {sizes["m"], sizes["k"]}),
                       kernel_input(dtype::bf16, {sizes["n"], sizes["k"]}),
                       kernel_output(dtype::bf16, {sizes["m"], sizes["n"]})};
  };
  KS_EXPECT_KERNEL(kernel, reference, inputs, {{"m", 4}, {"n", 32}, {"k", width}}, on_device());
}

TEST_F(ExampleKernels, AddAndSiluInPlace) {
  const auto kernel = [](const kernel_call& call) {
    example::add<<<call.sizes["tokens"], width, 0, stream_of(call)>>>(call.data<bf16>(1), call.data<bf16>(0));
    example::silu<<<call.sizes["tokens"], width, 0, stream_of(call)>>>(call.data<bf16>(1));
    check_launch();
  };
  const auto reference = [](const kernel_call& call) {
    double *y = call.data<double>(0), *x = call.data<double>(1);
    std::transform(y, y + call.tensors[0].size(), x, x, [](double a, double b) { return (a + b) / (1 + exp(-a - b)); });
  };
  KS_EXPECT_KERNEL(kernel, reference, one_in_one_out, {{"tokens", 8}}, on_device());
}

TEST_F(ExampleKernels, Embed) {
  const auto kernel = [](const kernel_call& call) {
    example::embed<<<call.sizes["tokens"], width, 0, stream_of(call)>>>(call.data<std::int32_t>(0), call.data<float>(1),
                                                                        call.data<float>(2), call.data<bf16>(3));
    check_launch();
  };
  const auto reference = [](const kernel_call& call) {
    const double *table = call.data<double>(1), *positions = call.data<double>(2);
    for (std::int64_t at = 0; at < call.tensors[3].size(); ++at) {
      const std::int64_t token = call.data<std::int32_t>(0)[at / width];
      call.data<double>(3)[at] = table[token * width + at % width] + positions[at];
    }
  };
  const auto inputs = [](const kernel_sizes& sizes) {
    const auto any_token = [](const ks::tensor_view& ids, std::uint64_t seed) {
      ks::fill_uniform(ids, 0, example::vocabulary - 1, seed);
    };
    return std::vector{
        kernel_input(dtype::i32, {sizes["tokens"]}, any_token), kernel_input(dtype::f32, {example::vocabulary, width}),
        kernel_input(dtype::f32, {sizes["tokens"], width}), kernel_output(dtype::bf16, {sizes["tokens"], width})};
  };
  KS_EXPECT_KERNEL(kernel, reference, inputs, {{"tokens", 8}}, on_device());
}

TEST_F(ExampleKernels, AttentionIsRightWithoutItsBug) {
  const ks::kernel_check right = check_attention(false), wrong = check_attention(true);
  EXPECT_TRUE(right.ok()) << ks::to_string(right);
  EXPECT_NE(ks::to_string(wrong).find("unwritten"), std::string::npos) << ks::to_string(wrong);
}

// The sanitizer runs one kernel at a time, so nothing can overtake the inputs.
TEST_F(DeviceFaults, ALaunchOnTheDefaultStreamFails_unsanitized) {
  const auto check = [](const char* skipped) {
    ks::kernel_check_options options = on_device();
    options.skip = {skipped};
    return ks::check_kernel([](const kernel_call& call) { launch_rms_norm(call, nullptr); }, rms_norm_reference,
                            one_in_one_out, {{"tokens", 8}}, options);
  };
  EXPECT_EQ(check("graph").failure.value_or(ks::kernel_failure{}).found_in, "tokens=8 stream");
  EXPECT_EQ(check("stream").failure.value_or(ks::kernel_failure{}).found_in, "tokens=8 graph");
}

TEST_F(DeviceFaults, ACrashNamesItsCase_unsanitized) {
  const auto crash_and_exit = [] {
    const auto kernel = [](const kernel_call& call) {
      if (call.sizes["tokens"] == 3) example::silu<<<1, 1, 0, stream_of(call)>>>(static_cast<float*>(nullptr));
      launch_rms_norm(call, stream_of(call));
    };
    std::cerr << ks::to_string(
        ks::check_kernel(kernel, rms_norm_reference, one_in_one_out, {{"tokens", 8}}, on_device()));
    std::_Exit(1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(crash_and_exit(), "device crashed at tokens=3");
}

}  // namespace
