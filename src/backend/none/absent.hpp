#pragma once

#include "kernelscope/error.hpp"

namespace kernelscope::gpu {

inline constexpr const char* absent_reason = "this build of kernelscope has no GPU support";

[[noreturn]] inline void absent() { throw error("no GPU", absent_reason); }

}  // namespace kernelscope::gpu
