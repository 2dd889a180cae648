#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "kernelscope/kernel_log.hpp"

namespace kernelscope::logging {

struct record_counts {
  std::uint64_t complete = 0;
  /// Begun and not finished, because of a fault.
  std::uint64_t cut_short = 0;
};

/// Formats the complete records in the first `cell_count` cells, and hands the text over in order, in pieces. `write`
/// may be called from another thread, but never from two at once.
record_counts format_records(const detail::log_memory& memory, std::uint64_t cell_count,
                             const std::function<void(std::string_view)>& write);

}  // namespace kernelscope::logging
