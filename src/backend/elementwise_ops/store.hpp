#pragma once

#include <cstdint>

#include "core/layout.hpp"

// A "unit" is what one thread writes: an element, or a byte of elements that are smaller than one. Such elements must
// lie in gapless rows that share no byte, so that no two threads write the same one.

namespace kernelscope::elementwise_ops {

KS_HOST_DEVICE inline std::int64_t bytes_per_row(const layout& destination) {
  return (destination.bit_offset + destination.shape[destination.rank - 1] * destination.bits + 7) / 8;
}

KS_HOST_DEVICE inline std::int64_t unit_count(const layout& destination) {
  if (destination.bits >= 8) return destination.size;
  return destination.size / destination.shape[destination.rank - 1] * bytes_per_row(destination);
}

template <class Code>
KS_HOST_DEVICE inline void store_as(unsigned char* address, std::uint64_t code) {
  const auto narrow = static_cast<Code>(code);
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  // On a device the copy below goes byte by byte.
  if (reinterpret_cast<std::uintptr_t>(address) % sizeof(Code) == 0) {
    *reinterpret_cast<Code*>(address) = narrow;
    return;
  }
#endif
  __builtin_memcpy(address, &narrow, sizeof narrow);
}

KS_HOST_DEVICE inline void store_code(unsigned char* address, int bits, std::uint64_t code) {
  if (bits == 64) return store_as<std::uint64_t>(address, code);
  if (bits == 32) return store_as<std::uint32_t>(address, code);
  if (bits == 16) return store_as<std::uint16_t>(address, code);
  *address = static_cast<unsigned char>(code);
}

/// The operation is called from one place only, since each call is compiled in line and operations are large.
template <class Op>
KS_HOST_DEVICE inline void store_unit(const layout& destination, const Op& op, std::int64_t unit) {
  const int bits = destination.bits;
  std::int64_t flat = unit, byte = 0;
  int count = 1, shift = 0;
  if (bits < 8) {
    const std::int64_t width = destination.shape[destination.rank - 1], row = unit / bytes_per_row(destination);
    byte = unit % bytes_per_row(destination);
    const std::int64_t start = byte * 8 - destination.bit_offset, column = start > 0 ? start / bits : 0;
    const std::int64_t end = (start + 8 + bits - 1) / bits;
    flat = row * width + column;
    count = static_cast<int>((end < width ? end : width) - column);
    shift = static_cast<int>(column * bits - start);
    byte += destination.offset_of(row * width) * bits / 8;
  } else {
    byte = destination.offset_of(flat) * (bits / 8);
  }
  std::uint64_t codes = 0;
#if defined(__CUDA_ARCH__)
#pragma unroll 1
#endif
  for (int i = 0; i < count; ++i) codes |= op.code(destination.type, flat + i) << (i * bits);
  unsigned char* address = const_cast<unsigned char*>(destination.data) + byte;
  if (bits < 8) {
    const std::uint64_t ours = detail::low_bits(count * bits);
    const std::uint64_t kept = ~(shift < 0 ? ours >> -shift : ours << shift) & 0xFF;
    codes = (shift < 0 ? codes >> -shift : codes << shift) | (kept != 0 ? *address & kept : 0);
  }
  store_code(address, bits, codes);
}

}  // namespace kernelscope::elementwise_ops
