#pragma once

#include <cstdint>
#include <optional>

namespace kernelscope::recording {

/// When the run that this process belongs to began, in milliseconds since 1970, and never too early. A worker belongs
/// to the run of its parent if that is the same program, and was started with the same KERNELSCOPE_TRACE. Unset if the
/// system does not say.
std::optional<std::int64_t> launch_time();

}  // namespace kernelscope::recording
