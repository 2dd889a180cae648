#pragma once

#include <cstdint>

#include "kernelscope/kernel/log_format.hpp"
#include "kernelscope/kernel/thread_filter.hpp"

// The memory of a kernel log. Records and formats lie in pinned host memory, where they outlive a fault of the GPU.
// Counters lie in device memory, where atomics are fast. Kernels compiled with these headers share this layout with the
// compiled library, so a change to it is a change of ABI.

namespace kernelscope {
namespace detail {

inline constexpr int log_format_slots = 512;
/// In place of a slot, for a record that holds a tile.
inline constexpr std::uint16_t tile_slot = 0xFFFF;

enum class cell_tag : std::uint8_t { empty, first, further };

/// A record is a run of cells, each written by one store. The tags let a reader step over a record that a fault cut
/// short, without ever taking its values for the start of another.
struct alignas(16) log_cell {
  static constexpr int capacity = 15;
  unsigned char bytes[capacity];
  cell_tag tag;
};

/// The first bytes of a record. The stored arguments follow; or a tile's name, its shape and its elements.
struct record_header {
  std::uint64_t block;
  std::uint32_t launch;
  std::uint16_t thread;
  std::uint16_t slot;
};

struct log_format {
  std::uint64_t argument_count;
  value_layout arguments[most_log_arguments];
  std::uint64_t text[(most_format_bytes + 1) / 8];
};

/// The cells follow it.
struct alignas(log_cell) log_preamble {
  log_format formats[log_format_slots];
  /// For after a fault, when the counters cannot be read.
  std::uint32_t has_dropped;
};

/// Set back to zero by each read.
struct log_totals {
  unsigned long long claimed_cells;
  unsigned long long sent_records;
  std::uint32_t has_dropped_is_written;
};

struct log_counters {
  log_totals totals;
  unsigned long long format_hashes[log_format_slots];
  std::uint32_t format_is_written[log_format_slots];
};

struct log_memory {
  log_counters* counters = nullptr;
  log_preamble* preamble = nullptr;
  std::uint64_t cell_count = 0;

  KS_HOST_DEVICE log_cell* cells() const { return reinterpret_cast<log_cell*>(preamble + 1); }
};

}  // namespace detail

/// What a kernel takes, by value, to write to a `kernel_log`. One that is default-constructed writes nothing.
struct log_writer {
  detail::log_memory memory;
  thread_filter filter;
};

}  // namespace kernelscope
