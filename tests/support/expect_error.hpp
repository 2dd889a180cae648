#pragma once

#include <gtest/gtest.h>

#include <string>

#include "kernelscope/error.hpp"

namespace ks = kernelscope;

/// Expects the statement to throw `ks::error` with these words in its message.
#define EXPECT_ERROR(statement, words)                                                       \
  do {                                                                                       \
    try {                                                                                    \
      statement; /* NOLINT(bugprone-macro-parentheses) */                                    \
      ADD_FAILURE() << #statement " did not throw";                                          \
    } catch (const ks::error& thrown) {                                                      \
      EXPECT_NE(std::string(thrown.what()).find(words), std::string::npos) << thrown.what(); \
    }                                                                                        \
  } while (false)
