#pragma once

#include <cstdint>

// What a file may ask of a reader. docs/formats.md states each of these.

namespace kernelscope::io::limits {

/// The safetensors library's own limit. It also bounds a shard index.
inline constexpr std::uint64_t json_bytes = 100'000'000;
/// NumPy stops at 10,000 bytes, and only structured dtypes need more than 200.
inline constexpr std::uint64_t npy_header_bytes = 1 << 16;
/// Of JSON, pickled containers, GGUF arrays and folders. Each level may cost a frame of the stack.
inline constexpr int nesting = 64;
/// A pickled tensor takes about 16 values, so this is room for a million.
inline constexpr std::uint64_t pickle_values = 1 << 24;
/// Of one tensor's name, where nested keys are joined to make it.
inline constexpr std::uint64_t name_bytes = 1 << 12;
/// Of anything that cannot be mapped: an inflated member, a decoded tensor, a pipe. It also bounds a broadcast,
/// which would let a tiny file ask for years of work.
inline constexpr std::uint64_t heap_bytes = std::uint64_t{64} << 30;
/// Deflate spends at least two bits on a run of 258 bytes, so a member that claims more is lying.
inline constexpr std::uint64_t deflate_ratio = 1032;

}  // namespace kernelscope::io::limits
