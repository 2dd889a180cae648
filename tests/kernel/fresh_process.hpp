#pragma once

#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>
#include <string>

#include "kernelscope/error.hpp"

/// Runs a job in a new process, for a fault that ruins the GPU's context or a setting that is read once. The text that
/// the job returns, or the message of its error, must match the regular expression.
template <class Job>
void expect_in_fresh_process(Job job, const char* pattern) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto run = [&] {
    try {
      std::fputs(std::string(job()).c_str(), stderr);
    } catch (const kernelscope::error& thrown) {
      std::fputs(thrown.what(), stderr);
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), pattern);
}
