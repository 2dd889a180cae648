#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "io/refusal.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::io {

/// The parts of a file that a reader has accounted for. They may overlap, and reach past its end.
class coverage {
 public:
  void add(std::uint64_t start, std::uint64_t size) { parts_.emplace_back(start, start + size); }

  std::uint64_t unread_bytes(std::uint64_t file_size) {
    std::sort(parts_.begin(), parts_.end());
    std::uint64_t unread = 0, reached = 0;
    for (const auto& [start, end] : parts_) {
      unread += std::clamp(start, reached, file_size) - reached;
      reached = std::clamp(end, reached, file_size);
    }
    return unread + (file_size - reached);
  }

 private:
  std::vector<std::pair<std::uint64_t, std::uint64_t>> parts_;
};

/// Every reader ends with this: a tensor may lie in bytes that it did not account for.
inline void report_unread(tensor_set& set, std::string_view path, std::uint64_t bytes) {
  if (bytes == 0) return;
  set.warnings.push_back(formatted("{}: {} {} to no tensor", printable(path),
                                   counted(static_cast<std::int64_t>(bytes), "byte"),
                                   bytes == 1 ? "belongs" : "belong"));
}

}  // namespace kernelscope::io
