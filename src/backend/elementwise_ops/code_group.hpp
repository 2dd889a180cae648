#pragma once

#include <cstdint>
#include <type_traits>

#include "kernelscope/codec.hpp"

namespace kernelscope::elementwise_ops {

/// The narrowest unsigned integer of this many bits or more.
template <int Bits>
using unsigned_for = std::conditional_t<
    (Bits > 32), std::uint64_t,
    std::conditional_t<(Bits > 16), std::uint32_t, std::conditional_t<(Bits > 8), std::uint16_t, std::uint8_t>>>;

/// The largest power of two that divides a size, up to that of the widest access.
constexpr int access_bytes(int bytes) { return bytes % 16 == 0 ? 16 : bytes & -bytes; }

/// A few codes as they lie in memory, on whole bytes. On a device, every index must be known at compile time, or they
/// move from registers to local memory.
template <int Bits, int Count>
struct alignas(access_bytes(Bits* Count / 8)) code_group {
  static_assert(Bits * Count % 8 == 0);
  static constexpr int bytes = Bits * Count / 8;
  static constexpr int part_bits = Bits == 64 ? 64 : bytes % 4 == 0 ? 32 : 8 * access_bytes(bytes);
  /// Whether a code can lie in two parts.
  static constexpr bool straddles = part_bits % Bits != 0;
  using code = unsigned_for<(Bits > 32 ? 64 : 32)>;

  unsigned_for<part_bits> parts[8 * bytes / part_bits];

  KS_HOST_DEVICE code operator[](int i) const {
    const int part = i * Bits / part_bits, shift = i * Bits % part_bits;
    code bits = static_cast<code>(parts[part]) >> shift;
    if constexpr (straddles) {
      if (shift + Bits > part_bits) bits |= static_cast<code>(parts[part + 1]) << (part_bits - shift);
    }
    return bits & static_cast<code>(detail::low_bits(Bits));
  }

  /// The place must hold zeros, and the code no bits beyond its own.
  KS_HOST_DEVICE void put(int i, code bits) {
    const int part = i * Bits / part_bits, shift = i * Bits % part_bits;
    parts[part] += static_cast<unsigned_for<part_bits>>(bits << shift);
    if constexpr (straddles) {
      if (shift + Bits > part_bits)
        parts[part + 1] += static_cast<unsigned_for<part_bits>>(bits >> (part_bits - shift));
    }
  }
};

}  // namespace kernelscope::elementwise_ops
