#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "kernelscope/testing.hpp"

namespace ks = kernelscope;

namespace {

std::vector<float> wave(float factor) {
  std::vector<float> values(512);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = factor * std::sin(static_cast<float>(i * i));
  return values;
}

const std::vector<float> expected = wave(1), doubled = wave(2), nearly = wave(1.000001F);

TEST(assertion, passes_rounding_and_evaluates_each_argument_once) {
  int calls = 0;
  KS_ASSERT_CLOSE((++calls, ks::view(nearly.data(), {16, 32})), ks::view(expected.data(), {16, 32}), ks::stream());
  EXPECT_EQ(calls, 1);
}

TEST(assertion, gives_the_pattern_the_call_and_the_callers_text) {
  EXPECT_NONFATAL_FAILURE(KS_EXPECT_CLOSE(ks::view(doubled), ks::view(expected)), "scaled");
  EXPECT_NONFATAL_FAILURE(KS_EXPECT_CLOSE(ks::view(doubled), ks::view(expected)), "ks::view(doubled), ks::view(exp");
  EXPECT_NONFATAL_FAILURE(KS_EXPECT_CLOSE(ks::view(doubled), ks::view(expected)) << "layer " << 3, "layer 3");
  EXPECT_FATAL_FAILURE(KS_ASSERT_CLOSE(ks::view(nearly), ks::view(expected), ks::tolerance::exact()), "mismatches");
}

TEST(assertion, holds_the_tolerance_against_the_second_argument) {
  KS_EXPECT_CLOSE(ks::view(expected), ks::view(doubled), ks::tolerance::within(0.6, 0));
  EXPECT_NE(ks::why_not_close(ks::view(doubled), ks::view(expected), ks::tolerance::within(0.6, 0)), "");
}

TEST(assertion, fails_on_other_shapes_and_on_nothing) {
  EXPECT_EQ(ks::why_not_close(ks::view(expected.data(), {2, 3}), ks::view(expected.data(), {3, 2})),
            "FAILED: the shape is [2, 3]; expected [3, 2]");
  EXPECT_NONFATAL_FAILURE(KS_EXPECT_CLOSE(ks::tensor_view(), ks::tensor_view()), "no elements");
}

}  // namespace
