#pragma once

#include <string>

#include "kernelscope/compare.hpp"
#include "kernelscope/diff.hpp"

// Assertions for GoogleTest. This header does not include it: only a file that uses the macros needs to.

/// KS_EXPECT_CLOSE(actual, expected[, tolerance][, stream]) fails the test unless `compare` accepts the two views, and
/// gives the pattern of the error and its evidence. More text can follow with `<<`.
#define KS_EXPECT_CLOSE(...) KS_DETAIL_CLOSE(ADD_FAILURE(), "KS_EXPECT_CLOSE(" #__VA_ARGS__ ")\n", __VA_ARGS__)
/// Also returns from the function.
#define KS_ASSERT_CLOSE(...) KS_DETAIL_CLOSE(GTEST_FAIL(), "KS_ASSERT_CLOSE(" #__VA_ARGS__ ")\n", __VA_ARGS__)

// The switch keeps a caller's `else` from binding to the `if` here.
#define KS_DETAIL_CLOSE(failure, call, ...)                                                                       \
  switch (0)                                                                                                      \
  case 0:                                                                                                         \
  default:                                                                                                        \
    if (const ::std::string ks_detail_text = ::kernelscope::why_not_close(__VA_ARGS__); ks_detail_text.empty()) { \
    } else                                                                                                        \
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
  return result.count == 0 ? to_string(result) : to_string(result) + "\n" + to_string(explain(expected, actual, on));
}

inline std::string why_not_close(const tensor_view& actual, const tensor_view& expected, stream on = {}) {
  return why_not_close(actual, expected, tolerance{}, on);
}

}  // namespace kernelscope
