#pragma once

#include <cstdint>

#include "core/layout.hpp"

namespace kernelscope {

/// Byte `index` of what `count` elements under a byte, from flat index `first`, give when packed from bit 0.
KS_HOST_DEVICE inline unsigned char packed_byte(const layout& source, std::int64_t first, std::int64_t count,
                                                std::int64_t index) {
  const std::int64_t start = index * 8;
  std::uint64_t byte = 0;
  for (std::int64_t element = start / source.bits; element < count && element * source.bits < start + 8; ++element) {
    const int shift = static_cast<int>(element * source.bits - start);
    const std::uint64_t code = source.code_at(first + element);
    byte |= shift < 0 ? code >> -shift : code << shift;
  }
  return static_cast<unsigned char>(byte);
}

}  // namespace kernelscope
