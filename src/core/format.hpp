#pragma once

// Only fmt's light header is included here. Its implementation is compiled once, in format.cpp, which saves every
// other file two seconds. fmt 9 does not compile under nvcc, so .cu files cannot include this one.
#define FMT_ASSERT(condition, message) static_cast<void>(0)
#include <fmt/core.h>

#include <string>

#include "kernelscope/error.hpp"

namespace kernelscope {

std::string format_packed(fmt::string_view pattern, fmt::format_args arguments);

/// `fmt::format`, for built-in types and strings.
template <class... Arguments>
std::string formatted(fmt::format_string<const Arguments&...> pattern, const Arguments&... arguments) {
  return format_packed(pattern, fmt::make_format_args(arguments...));
}

template <class... Arguments>
[[noreturn]] void fail(const std::string& operation, fmt::format_string<const Arguments&...> cause,
                       const Arguments&... arguments) {
  throw error(operation, formatted<Arguments...>(cause, arguments...));
}

}  // namespace kernelscope
