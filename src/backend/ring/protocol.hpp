#pragma once

#include <cstdint>

#include "kernelscope/detail/host_device.hpp"

// The ring in pinned memory through which kernels send tensors to the host.
//
// A position counts bytes since the ring was opened, and never wraps. A block claims the space for one record, waits
// until the host has released it, and fills it. The host reads records in the order of their claims.
//
// Why this cannot deadlock: only a running block claims, and it holds one claim at a time, so the oldest unfinished
// record always has room and a block to finish it, whichever other blocks are resident. And the host's reader makes no
// driver call, so it never waits for a kernel.

namespace kernelscope::ring {

/// Records start on a PCIe packet's boundary, and so do their payloads.
inline constexpr std::uint32_t alignment = 128;
inline constexpr std::uint32_t largest_payload = 64 << 10;
/// A record that starts near the end of the ring runs on into so many spare bytes, so that none is split.
inline constexpr std::uint64_t overhang = alignment + largest_payload;
inline constexpr std::uint64_t smallest_capacity = 256 << 10;

struct alignas(16) word {
  std::uint64_t low, high;
};

/// At the start of the pinned memory, before the records.
struct alignas(4096) mailbox {
  /// The host has finished with everything before this position.
  std::uint64_t released;
  /// Nonzero once the host will read no more. A kernel that finds the ring full then turns tracing off.
  std::uint64_t stopped;
  /// The device's copy of `control::replayed_steps`, for host trace points.
  alignas(alignment) std::uint64_t replayed_steps;
};

/// In device memory, for as long as the process lives: a graph may be replayed after its trace has ended, or in a
/// later one. So a kernel's arguments hold nothing that belongs to one trace.
struct control {
  std::uint64_t enabled;
  mailbox* memory;
  /// A power of two.
  std::uint64_t capacity;
  /// Salts every checksum.
  std::uint64_t key;
  std::int64_t first_step, last_step;
  /// The steps begun so far, outside graphs and inside them.
  std::int64_t direct_steps, replayed_steps;
  /// Watch mode's threshold.
  double limit;
  /// `mailbox::released` as last seen, which saves a trip over the bus until the ring seems full.
  std::uint64_t released;
  alignas(alignment) std::uint64_t claimed;
  std::uint64_t alarms;
};

enum record_flags : std::uint32_t {
  /// There is no payload, but a digest of part of the tensor beside the header.
  holds_digest = 1,
  /// The header may arrive before the payload, which is whole once it matches the checksum. Without this flag a fence
  /// lies between them, which costs a trip over the bus but spares the host a pass over the bytes.
  checksummed = 2,
};

struct alignas(16) header {
  std::uint64_t point;
  std::int64_t step;
  std::int64_t valid_rows;
  /// Which of the tensor's chunks or digests this is.
  std::uint64_t part;
  std::uint32_t bytes;
  std::uint32_t chunk_bytes;
  std::uint32_t digests;
  std::uint32_t flags;
  std::uint64_t checksum;
  /// Depends on the fields above and on the position, so a header that is stale or half written does not pass.
  std::uint64_t seal;
};

KS_HOST_DEVICE constexpr std::uint64_t record_bytes(std::uint32_t payload) {
  return alignment + (std::uint64_t{payload} + alignment - 1) / alignment * alignment;
}

KS_HOST_DEVICE inline unsigned char* record_at(mailbox* memory, std::uint64_t capacity, std::uint64_t position) {
  return reinterpret_cast<unsigned char*>(memory + 1) + (position & (capacity - 1));
}

inline constexpr std::uint64_t golden_ratio = 0x9E3779B97F4A7C15;

/// A payload's checksum is the sum of these, so that threads can share the work. `salt` is the key plus the word's
/// number.
KS_HOST_DEVICE inline std::uint64_t hash(word value, std::uint64_t salt) {
  const std::uint64_t mask = salt * golden_ratio;
  const auto product = static_cast<__uint128_t>(value.low ^ mask) * (value.high ^ ~(mask << 29 | mask >> 35));
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

/// Unrelated constants, one for each number.
KS_HOST_DEVICE constexpr std::uint64_t scramble(std::uint64_t number) {
  for (int round = 0; round < 3; ++round) number = (number ^ number >> 31) * golden_ratio + 1;
  return number;
}

/// For a few fields. It is three instructions a field where `hash` would be ten, and one thread does it all. Each field
/// has constants of its own, from number `First` on.
template <int First, class... Rest>
KS_HOST_DEVICE std::uint64_t hash_fields(std::uint64_t key, std::uint64_t field, Rest... rest) {
  constexpr std::uint64_t constant = scramble(First);
  const auto half = [&](int shift) {
    return std::uint64_t{static_cast<std::uint32_t>((field >> shift) + (key >> shift) + (constant >> shift))};
  };
  std::uint64_t sum = half(0) * half(32);
  if constexpr (sizeof...(rest) > 0) sum += hash_fields<First + 1>(key, rest...);
  return sum;
}

KS_HOST_DEVICE inline std::uint64_t seal_of(const header& fields, std::uint64_t key, std::uint64_t position) {
  return position + hash_fields<1>(key, fields.point, fields.step, fields.valid_rows, fields.part,
                                   std::uint64_t{fields.bytes} << 32 | fields.chunk_bytes,
                                   std::uint64_t{fields.digests} << 32 | fields.flags, fields.checksum);
}

}  // namespace kernelscope::ring
