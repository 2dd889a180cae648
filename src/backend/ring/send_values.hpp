#pragma once

#include <cstdint>

#include "backend/ring/claim.hpp"
#include "core/packing.hpp"

namespace kernelscope::ring {

/// Packs up to a word's worth of units, of `bits` bits each, and pads with zeros.
template <class Unit>
KS_HOST_DEVICE word pack_word(int bits, std::int64_t count, Unit unit) {
  word result{};
  for (int i = 0, bit = 0; bit < 128 && i < count; ++i, bit += bits) {
    const std::uint64_t code = unit(i);
    result.low |= bit < 64 ? code << bit : 0;
    result.high |= bit < 64 ? 0 : code << (bit - 64);
  }
  return result;
}

/// Out of line, like the other rare paths: a small kernel spends much of its time fetching instructions.
KS_HOST_DEVICE __attribute__((noinline)) inline word load_last_word(const unsigned char* bytes, std::int64_t count) {
  return pack_word(8, count, [&](int i) { return bytes[i]; });
}

/// Word `index` of the packed tensor.
template <bool Direct>
KS_HOST_DEVICE word load_word(const job& work, std::uint64_t index) {
  const layout& source = work.source;
  const auto first_byte = static_cast<std::int64_t>(index * sizeof(word));
  const std::int64_t bytes_left = static_cast<std::int64_t>(work.bytes) - first_byte;
  if constexpr (Direct) {
    if (__builtin_expect(bytes_left < 16, 0)) return load_last_word(source.data + first_byte, bytes_left);
    return reinterpret_cast<const word*>(source.data)[index];
  } else {
    if (source.bits < 8) {
      return pack_word(8, bytes_left, [&](int i) { return packed_byte(source, 0, source.size, first_byte + i); });
    }
    const auto first = static_cast<std::int64_t>(index * (128 / source.bits));
    return pack_word(source.bits, source.size - first, [&](int i) { return source.code_at(first + i); });
  }
}

/// Sends chunks `first`, `first + stride` and so on.
template <bool Direct, class Block>
KS_HOST_DEVICE void send_chunks(Block block, control& state, const job& work, chunking chunks, std::uint64_t first,
                                std::uint64_t stride) {
  const std::int64_t stated_rows = work.stated_rows();
  for (std::uint64_t part = first; part * chunks.bytes < work.bytes; part += stride) {
    const std::uint64_t left = work.bytes - part * chunks.bytes, base = part * chunks.bytes / sizeof(word);
    const auto bytes = static_cast<std::uint32_t>(left < chunks.bytes ? left : chunks.bytes);
    const std::uint32_t words = (bytes + sizeof(word) - 1) / sizeof(word);
    // Each word is loaded a turn ahead, and the first while thread 0 is claiming.
    word next = block.thread() < words ? load_word<Direct>(work, base + block.thread()) : word{};
    const slot space = block.share(block.thread() == 0 ? claim<Block>(state, work, bytes) : slot{});
    if (space.record == nullptr) return;

    std::uint64_t checksum = 0;
    for (std::uint32_t i = block.thread(); i < words; i += Block::threads) {
      const word value = next;
      if (i + Block::threads < words) next = load_word<Direct>(work, base + i + Block::threads);
      reinterpret_cast<word*>(space.record + alignment)[i] = value;
      if (chunks.checksummed) checksum += hash(value, space.key + i);
    }
    if (chunks.checksummed) {
      checksum = block.sum(checksum);
    } else {
      block.flush();
    }
    const std::uint32_t flags = chunks.checksummed ? std::uint32_t{checksummed} : 0;
    if (block.thread() == 0)
      publish(space, header{work.point, space.step, stated_rows, part, bytes, chunks.bytes, 0, flags, checksum, 0});
  }
}

template <bool Direct, class Block>
KS_HOST_DEVICE void send_snapshot(Block block, control& state, const job& work, chunking chunks) {
  send_chunks<Direct>(block, state, work, chunks, block.index(), block.count());
}

}  // namespace kernelscope::ring
