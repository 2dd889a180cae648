#pragma once

#include <string>

#include "kernelscope/check_subject.hpp"
#include "kernelscope/compare.hpp"
#include "kernelscope/diff.hpp"

// Assertions for GoogleTest. This header does not include it: only a file that uses the macros needs to.

/// KS_EXPECT_CLOSE(actual, expected[, tolerance or baseline][, stream]) fails the test unless the two views are close,
/// and gives the pattern of the error and its evidence. More text can follow with `<<`.
#define KS_EXPECT_CLOSE(...) \
  KS_DETAIL_FAIL_ON(ADD_FAILURE(), "KS_EXPECT_CLOSE(" #__VA_ARGS__ ")\n", why_not_close(__VA_ARGS__))
/// Also returns from the function.
#define KS_ASSERT_CLOSE(...) \
  KS_DETAIL_FAIL_ON(GTEST_FAIL(), "KS_ASSERT_CLOSE(" #__VA_ARGS__ ")\n", why_not_close(__VA_ARGS__))

/// KS_EXPECT_KERNEL(kernel, reference, inputs, sizes[, options]) fails the test unless `check_kernel` passes, with all
/// of its cases reached in time.
#define KS_EXPECT_KERNEL(...)                            \
  KS_DETAIL_FAIL_ON(ADD_FAILURE(), "KS_EXPECT_KERNEL\n", \
                    detail::why_not_passed(::kernelscope::check_kernel(__VA_ARGS__)))

// The switch keeps a caller's `else` from binding to the `if` here.
#define KS_DETAIL_FAIL_ON(failure, call, ...)                                                      \
  switch (0)                                                                                       \
  case 0:                                                                                          \
  default:                                                                                         \
    if (const ::std::string ks_detail_text = ::kernelscope::__VA_ARGS__; ks_detail_text.empty()) { \
    } else                                                                                         \
      failure << (call) << ks_detail_text << "\n"

namespace kernelscope {

/// What the assertions would report; empty if the two are close. For other test frameworks.
inline std::string why_not_close(const tensor_view& actual, const tensor_view& expected, const tolerance& limits,
                                 stream on = {}) {
  if (actual.shape() != expected.shape()) {
    return "FAILED: the shape is " + to_string(actual.shape()) + "; expected " + to_string(expected.shape());
  }
  const comparison result = compare(expected, actual, limits, on);
  if (result.ok()) return {};
  if (result.count == 0) return to_string(result);
  const std::string text = to_string(result) + "\n" + to_string(explain(expected, actual, on));
  if (!detail::could_be_rounding(result, expected, on)) return text;
  return text +
         "Rounding could be the cause. To settle it, pass a baseline: the reference as computed in this dtype.\n";
}

inline std::string why_not_close(const tensor_view& actual, const tensor_view& expected, stream on = {}) {
  return why_not_close(actual, expected, tolerance{}, on);
}

namespace detail {

/// A test framework shows nothing of a pass, so one that left out much must fail.
inline std::string why_not_passed(const kernel_check& result) {
  if (!result.ok()) return to_string(result);
  if (result.cases.front().outcome != "passed") return "FAILED: the typical case was not checked\n" + to_string(result);
  for (const kernel_case& each : result.cases) {
    if (each.outcome == "not_reached")
      return "FAILED: the time ran out; raise `seconds`, or skip some checks\n" + to_string(result);
  }
  return {};
}

}  // namespace detail
}  // namespace kernelscope
