#pragma once

#include <cstdlib>
#include <string_view>

namespace kernelscope {

/// Empty for a variable that is not set.
inline std::string_view environment_value(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? "" : value;
}

}  // namespace kernelscope
