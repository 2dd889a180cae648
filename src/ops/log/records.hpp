#pragma once

#include <cstdint>

#include "kernelscope/kernel_log.hpp"

namespace kernelscope::logging {

/// Formats the records in the first `cell_count` cells. `dropped` counts only those that were begun and not finished.
log_contents format_records(const detail::log_memory& memory, std::uint64_t cell_count);

}  // namespace kernelscope::logging
