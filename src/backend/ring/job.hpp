#pragma once

#include <cstdint>

#include "backend/ring/protocol.hpp"
#include "core/layout.hpp"

namespace kernelscope::ring {

/// The arguments of one trace point's kernel.
struct job {
  layout source;
  std::uint64_t point = 0;
  /// Of the packed tensor.
  std::uint64_t bytes = 0;
  /// The steps begun outside graphs when the point was enqueued. A point in a graph must ask the device instead.
  std::int64_t direct_steps = 0;
  bool in_graph = false;
  bool is_floating = false;

  std::int64_t rows = 1, row_size = 0;
  std::int64_t valid_rows = 1;
  /// If set, `valid_rows` is read from here.
  const void* count = nullptr;
  bool count_is_wide = false;

  KS_HOST_DEVICE std::int64_t stated_rows() const {
    if (count == nullptr) return valid_rows;
    return count_is_wide ? *static_cast<const std::int64_t*>(count) : *static_cast<const std::int32_t*>(count);
  }

  /// Whether the packed tensor can be read in place, 16 bytes at a time.
  KS_HOST_DEVICE bool is_direct() const {
    return source.is_contiguous() && source.bits >= 8 &&
           reinterpret_cast<std::uintptr_t>(source.data) % sizeof(word) == 0;
  }
};

/// A count that makes no sense must not hide rows from the watch.
KS_HOST_DEVICE constexpr std::int64_t rows_to_watch(std::int64_t stated, std::int64_t rows) {
  return stated < 0 || stated > rows ? rows : stated;
}

/// How a snapshot is cut into records.
struct chunking {
  std::uint32_t bytes;
  bool checksummed;

  KS_HOST_DEVICE std::uint64_t count(std::uint64_t total) const { return (total + bytes - 1) / bytes; }
};

/// Small tensors are bound by latency, so each thread of a block moves one word and nothing waits for a fence.
KS_HOST_DEVICE constexpr chunking chunking_for(std::uint64_t bytes) {
  constexpr std::uint64_t largest_small_tensor = 512 << 10;
  return bytes <= largest_small_tensor ? chunking{4096, true} : chunking{largest_payload, false};
}

}  // namespace kernelscope::ring
