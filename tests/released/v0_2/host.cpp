// What release 0.2 added to the host API, from C++17.

#include <gtest/gtest.h>

#include <kernelscope/kernelscope.hpp>
#include <kernelscope/testing.hpp>

namespace ks = kernelscope;

namespace {

template <class T, int Factor>
void scale(const ks::kernel_call& call) {
  for (std::int64_t at = 0; at < call.tensors[0].size(); ++at) call.data<T>(1)[at] = Factor * call.data<T>(0)[at];
}

std::vector<ks::kernel_tensor> inputs(const ks::kernel_sizes& sizes) {
  const ks::kernel_tensor::filler small = [](const ks::tensor_view& values, std::uint64_t seed) {
    ks::fill_uniform(values, -1, 1, seed);
  };
  const ks::dims shape{sizes["rows"], sizes["width"]};
  return {ks::kernel_input(ks::dtype::f32, shape, small), ks::kernel_output(ks::dtype::f32, shape)};
}

const std::vector<ks::kernel_size> sizes = {{"rows", 4}, {"width", {8, 16}}};

TEST(release_0_2, a_kernel_that_passes) {
  ks::kernel_check_options options;
  options.where = ks::memory::host;
  options.on = ks::stream();
  options.skip = {"values", "special_values", "layouts", "repeat", "stream", "graph", "gradients", "poison", "guards"};
  options.fixed = {0};
  options.batch = "rows";
  options.in_place = {{1, 0}};
  options.large_offsets = false;
  options.precision = "tf32";
  options.seed = 1;
  options.seconds = 600;
  KS_EXPECT_KERNEL((scale<float, 2>), (scale<double, 2>), inputs, sizes, options);

  const ks::kernel_check result = ks::check_kernel(scale<float, 2>, scale<double, 2>, inputs, sizes, options);
  ASSERT_TRUE(result.ok());
  const ks::kernel_case& first = result.cases.front();
  EXPECT_EQ(first.name + "/" + first.kind + "/" + first.outcome + first.reason, "rows=4 width=8/sizes/passed");
  EXPECT_TRUE(result.sensitivity > 0 && result.seconds > 0 && result.notes.empty());
}

TEST(release_0_2, a_kernel_that_fails) {
  ks::kernel_check_options options;
  options.only = "rows=2 width=16";
  const ks::kernel_check result = ks::check_kernel(scale<float, 3>, scale<double, 2>, inputs, sizes, options);
  const ks::kernel_failure failure = result.failure.value_or(ks::kernel_failure{});
  EXPECT_EQ(failure.fault, "values");
  EXPECT_TRUE(failure.found_in == options.only && failure.smallest == options.only);
  EXPECT_TRUE(failure.how.has_value() && !failure.sentences.empty() && !ks::to_string(result).empty());
}

TEST(release_0_2, a_baseline) {
  const std::vector<float> expected = {1, 2, 3, 4}, baseline = {1.001F, 1.999F, 3.002F, 3.998F}, wrong = {1, 2, 3, 5};
  KS_EXPECT_CLOSE(ks::view(baseline), ks::view(expected), ks::view(baseline));
  EXPECT_NE(ks::why_not_close(ks::view(wrong), ks::view(expected), ks::view(baseline), ks::stream()), "");
}

TEST(release_0_2, the_fields_of_a_report) {
  const ks::tensor_set trace = ks::load(KS_SOURCE_DIR "/tests/released/v0_2/traces/edges");
  ks::diff_options options;
  options.require_decided = true;
  const ks::diff_report report = ks::diff(trace, trace, options);
  EXPECT_STREQ(report.verdict(), "ok");
  EXPECT_TRUE(report.require_decided && report.to_settle.empty() && !report.independent && !report.checked_share);
  const ks::diff_sensitivity& sensitivity = report.sensitivity;
  EXPECT_TRUE(sensitivity.median <= sensitivity.worst) << sensitivity.worst_name;
  const ks::diff_tensor& hidden = report.tensors.back();
  EXPECT_TRUE(hidden.op == "MUL_MAT" && hidden.inputs.size() == 2 && hidden.weights.size() == 1);
  EXPECT_GE(hidden.limit, 0) << testing::PrintToString(hidden.allowances);

  const ks::diff_node node{"hidden", "MUL_MAT", {"embedding=Q4_K"}, {1}, 3};
  ks::diff_fault fault;
  fault.path = {node};
  EXPECT_TRUE(fault.path[0].name == "hidden" && node.position == 3 && node.inputs.size() == node.weights.size());
}

}  // namespace
