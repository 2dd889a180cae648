#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <vector>

#include "kernelscope/fill.hpp"
#include "kernelscope/narrow_float.hpp"
#include "kernelscope/testing.hpp"
#include "support/expect_error.hpp"

namespace {

enum class flaw : std::uint8_t { none, last_tile, no_maximum, overrun, changes_input, narrow_sum };

constexpr std::int64_t tile = 16;

/// `Sum` is the type that it computes in.
template <class T, class Sum>
void softmax(const ks::kernel_call& call, flaw planted) {
  T *x = call.data<T>(0), *out = call.data<T>(1);
  const std::int64_t rows = call.sizes["rows"], width = call.sizes["width"];
  const std::int64_t summed = planted == flaw::last_tile && width > tile ? width / tile * tile : width;
  for (std::int64_t row = 0; row < rows; ++row, x += width, out += width) {
    Sum largest = planted == flaw::no_maximum ? 0 : -INFINITY, total = 0;
    for (std::int64_t i = 0; i < width && planted != flaw::no_maximum; ++i) largest = std::max<Sum>(largest, x[i]);
    for (std::int64_t i = 0; i < summed; ++i) {
      total += std::exp(x[i] - largest);
      if (planted == flaw::narrow_sum) total = T(total);
    }
    for (std::int64_t i = 0; i < width; ++i) out[i] = T(std::exp(x[i] - largest) / total);
    if (planted == flaw::overrun && row == rows - 1 && width % 2 == 1) out[width] = T(0);
    if (planted == flaw::changes_input && width > 0) x[0] = T(0);
  }
}

void softmax_reference(const ks::kernel_call& call) { softmax<double, double>(call, flaw::none); }

ks::kernel_inputs rows_of(ks::dtype type) {
  return [type](const ks::kernel_sizes& sizes) {
    const ks::dims shape{sizes["rows"], sizes["width"]};
    return std::vector{ks::kernel_input(type, shape), ks::kernel_output(type, shape)};
  };
}

template <class T = float>
ks::kernel_check check_softmax(flaw planted, const ks::kernel_check_options& options = {}, std::int64_t width = 64) {
  return ks::check_kernel([&](const ks::kernel_call& call) { softmax<T, float>(call, planted); }, softmax_reference,
                          rows_of(ks::dtype_of_v<T>), {{"rows", 6}, {"width", width}}, options);
}

ks::kernel_failure failure_of(const ks::kernel_check& result) {
  EXPECT_FALSE(result.ok());
  return result.failure.value_or(ks::kernel_failure{});
}

std::int64_t count_of(const ks::kernel_check& result, const std::string& kind, const std::string& outcome) {
  return std::ranges::count_if(
      result.cases, [&](const ks::kernel_case& each) { return each.kind == kind && each.outcome == outcome; });
}

TEST(KernelCheck, ARightKernelPassesAndSaysWhatWasTried) {
  const ks::kernel_check result = check_softmax<ks::bf16>(flaw::none);
  ASSERT_TRUE(result.ok()) << ks::to_string(result);
  for (const char* kind : {"sizes", "values", "special_values", "repeat", "batch"}) {
    EXPECT_GT(count_of(result, kind, "passed"), 0) << kind;
  }
  EXPECT_GT(count_of(result, "layouts", "unsupported"), 0);
  EXPECT_EQ(count_of(result, "stream", "skipped"), 1);
  // A rounding of bf16 is 2^-9 at most.
  EXPECT_GT(result.sensitivity, 0x1p-9);
  EXPECT_LT(result.sensitivity, 0x1p-5);
}

TEST(KernelCheck, TheMacroPassesARightKernel) {
  KS_EXPECT_KERNEL([](const ks::kernel_call& call) { softmax<float, float>(call, flaw::none); }, softmax_reference,
                   rows_of(ks::dtype::f32), {{"rows", 4}, {"width", {32, 48}}});
}

TEST(KernelCheck, AFailureShrinksToTheSmallestSizesAndItsLineReproducesIt) {
  const ks::kernel_check result = check_softmax(flaw::last_tile);
  EXPECT_EQ(failure_of(result).fault, "values");
  EXPECT_EQ(failure_of(result).smallest, "rows=1 width=17");
  EXPECT_NE(ks::to_string(result).find("options.only = \"rows=1 width=17\";"), std::string::npos);
  EXPECT_FALSE(check_softmax(flaw::last_tile, {.only = "rows=1 width=17"}).ok());
  EXPECT_TRUE(check_softmax(flaw::last_tile, {.only = "rows=1 width=16"}).ok());
  EXPECT_EQ(ks::to_string(check_softmax(flaw::last_tile)), ks::to_string(result));
}

TEST(KernelCheck, EachKindOfFaultIsNamedAndCanBeSwitchedOff) {
  EXPECT_EQ(failure_of(check_softmax(flaw::overrun)).fault, "guards");
  EXPECT_TRUE(check_softmax(flaw::overrun, {.skip = {"guards"}}).ok());
  EXPECT_EQ(failure_of(check_softmax(flaw::changes_input)).fault, "changed_inputs");
  EXPECT_TRUE(check_softmax(flaw::changes_input, {.skip = {"changed_inputs"}}).ok());
  EXPECT_TRUE(failure_of(check_softmax(flaw::no_maximum)).found_in.ends_with("large"));
  EXPECT_TRUE(check_softmax(flaw::no_maximum, {.skip = {"values", "outlier_row"}}).ok());
}

TEST(KernelCheck, ASumInSixteenBitsIsNoRounding) {
  EXPECT_EQ(failure_of(check_softmax<ks::bf16>(flaw::narrow_sum, {}, 1024)).fault, "values");
}

TEST(KernelCheck, AnOutputThatIsNotWrittenFails) {
  const auto idle = [](const ks::kernel_call&) {};
  const ks::kernel_failure failure =
      failure_of(ks::check_kernel(idle, softmax_reference, rows_of(ks::dtype::f32), {{"rows", 4}, {"width", 8}}));
  EXPECT_EQ(failure.how.value_or(ks::explanation{}).pattern, "unwritten");
}

TEST(KernelCheck, AKernelThatRefusesEverythingFails) {
  const auto refuse = [](const ks::kernel_call&) { throw std::runtime_error("not today"); };
  const ks::kernel_check result =
      ks::check_kernel(refuse, softmax_reference, rows_of(ks::dtype::f32), {{"rows", 4}, {"width", 8}});
  EXPECT_EQ(failure_of(result).fault, "nothing_checked");
  EXPECT_NE(ks::to_string(result).find("not today"), std::string::npos);
}

TEST(KernelCheck, CasesThatTheTimeDidNotReachAreNoPassOfTheMacro) {
  const ks::kernel_check result = check_softmax(flaw::none, {.seconds = 0});
  EXPECT_EQ(count_of(result, "sizes", "passed"), 1);
  EXPECT_GT(count_of(result, "values", "not_reached"), 0);
  EXPECT_NE(ks::detail::why_not_passed(result).find("the time ran out"), std::string::npos);
}

TEST(KernelCheck, BadOptionsNameTheirCause) {
  EXPECT_ERROR(check_softmax(flaw::none, {.skip = {"guard"}}), "cannot skip \"guard\"");
  EXPECT_ERROR(check_softmax(flaw::none, {.batch = "tokens"}), "batch is \"tokens\"");
  EXPECT_ERROR(check_softmax(flaw::none, {.seconds = -1}), "seconds is -1");
  EXPECT_ERROR(check_softmax(flaw::none, {.only = "depth=3"}), "none of the sizes");
  EXPECT_ERROR(check_softmax(flaw::none, {}, 0), "the size width is 0");
  const auto idle = [](const ks::kernel_call&) {};
  EXPECT_ERROR(ks::check_kernel(idle, idle, rows_of(ks::dtype::f32), {{"rows", 4}, {"width", 8}}), "returns no tensor");
}

TEST(KernelCheckDeathTest, ACrashNamesItsCase) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto crash = [](const ks::kernel_call& call) {
    if (call.sizes["width"] == 3) static_cast<void>(std::raise(SIGABRT));
    softmax<float, float>(call, flaw::none);
  };
  EXPECT_DEATH(ks::check_kernel(crash, softmax_reference, rows_of(ks::dtype::f32), {{"rows", 4}, {"width", 8}}),
               "crashed in the case \"rows=4 width=3\"");
}

TEST(Baseline, ExcusesNoiseLikeItsOwnAndNothingElse) {
  const auto noisy = [](const std::vector<float>& exact, double deviation, std::uint64_t seed) {
    std::vector<float> values(exact.size());
    ks::fill_normal(ks::view(values), 0, deviation, seed);
    std::ranges::transform(values, exact, values.begin(), std::plus());
    return values;
  };
  const std::vector<float> exact = noisy(std::vector<float>(4096), 1, 1), baseline = noisy(exact, 1e-3, 2);
  std::vector<float> right = noisy(exact, 1e-3, 3), wrong = noisy(exact, 2e-2, 4);
  EXPECT_NE(ks::why_not_close(ks::view(right), ks::view(exact)), "");
  KS_EXPECT_CLOSE(ks::view(right), ks::view(exact), ks::view(baseline));
  EXPECT_NE(ks::why_not_close(ks::view(wrong), ks::view(exact), ks::view(baseline)), "");
  for (const float stray : {right[7] + 0.5F, NAN}) {
    right[7] = stray;
    EXPECT_NE(ks::why_not_close(ks::view(right), ks::view(exact), ks::view(baseline)), "") << stray;
  }
}

}  // namespace
