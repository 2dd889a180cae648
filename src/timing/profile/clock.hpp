#pragma once

#include <chrono>
#include <cstdint>

namespace kernelscope::profiling {

inline std::int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace kernelscope::profiling
