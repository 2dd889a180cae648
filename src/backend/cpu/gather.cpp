#include "backend/cpu/gather.hpp"

#include <algorithm>
#include <cstring>

#include "core/packing.hpp"

namespace kernelscope::cpu {
namespace {

template <std::int64_t Bytes>
void gather_rows(const layout& source, std::int64_t first, std::int64_t count, unsigned char* out) {
  const std::int64_t width = source.shape[source.rank - 1], step = source.strides[source.rank - 1] * Bytes;
  for (std::int64_t column = first % width; count > 0; column = 0) {
    const std::int64_t length = std::min(count, width - column);
    const unsigned char* row = source.data + source.offset_of(first) * Bytes;
    if (step == Bytes) {
      std::memcpy(out, row, length * Bytes);
    } else {
      for (std::int64_t i = 0; i < length; ++i) std::memcpy(out + i * Bytes, row + i * step, Bytes);
    }
    out += length * Bytes;
    first += length;
    count -= length;
  }
}

void gather_packed(const layout& source, std::int64_t first, std::int64_t count, unsigned char* out) {
  const std::int64_t start_bit = source.bit_offset + first * source.bits;
  const std::int64_t copied = source.is_contiguous() && start_bit % 8 == 0 ? count * source.bits / 8 : 0;
  if (copied > 0) std::memcpy(out, source.data + start_bit / 8, copied);
  for (std::int64_t i = copied; i < (count * source.bits + 7) / 8; ++i) out[i] = packed_byte(source, first, count, i);
}

}  // namespace

void gather(const layout& source, std::int64_t first, std::int64_t count, void* destination) {
  if (count == 0) return;
  auto* out = static_cast<unsigned char*>(destination);
  switch (source.bits) {
    case 8:
      return gather_rows<1>(source, first, count, out);
    case 16:
      return gather_rows<2>(source, first, count, out);
    case 32:
      return gather_rows<4>(source, first, count, out);
    case 64:
      return gather_rows<8>(source, first, count, out);
    default:
      return gather_packed(source, first, count, out);
  }
}

}  // namespace kernelscope::cpu
