#pragma once

#include <cstdint>

#include "backend/ring/digest.hpp"
#include "backend/ring/job.hpp"
#include "core/packing.hpp"

// What one block of a trace kernel does. `Block` supplies the threads and the atomics, so that host tests run this too:
//
//   index(), count()       the block's place in the grid
//   thread(), threads      the thread's place in the block
//   share(value)           thread 0's value, for all
//   sum(value), merge(d)   over all threads, for thread 0
//   flush()                puts the block's stores before thread 0's later ones, as the host sees them
//   add(), load(), store() atomically
//   pause()

namespace kernelscope::ring {

/// Space for one record. With no `record`, the point is off.
struct slot {
  unsigned char* record;
  std::uint64_t salt;
  std::int64_t step;
};

template <class Block>
KS_HOST_DEVICE bool wait_for_room(control& state, std::uint64_t end) {
  for (;; Block::pause()) {
    const std::uint64_t released = Block::load(state.memory->released);
    if (end <= released + state.capacity) {
      Block::store(state.released, released);
      return true;
    }
    if (Block::load(state.memory->stopped) != 0) {
      Block::store(state.enabled, 0);
      return false;
    }
  }
}

/// For one thread of a block.
template <class Block>
KS_HOST_DEVICE slot claim(control& state, const job& work, std::uint32_t payload) {
  // Everything is read before the first branch, so that the loads are in flight together.
  const std::uint64_t enabled = Block::load(state.enabled), released = Block::load(state.released);
  const std::int64_t step = (work.in_graph ? state.direct_steps : work.direct_steps) + state.replayed_steps - 1;
  const std::int64_t first_step = state.first_step, last_step = state.last_step;
  const std::uint64_t capacity = state.capacity, key = state.key;
  mailbox* const memory = state.memory;
  // Outside a graph the host chooses, and it expects an answer from every point that it enqueued.
  const bool chosen = !work.in_graph || (first_step <= step && step <= last_step);
  if (enabled == 0 || !chosen) return {};
  const std::uint64_t position = Block::add(state.claimed, record_bytes(payload));
  const std::uint64_t end = position + record_bytes(payload);
  if (end > released + capacity && !wait_for_room<Block>(state, end)) return {};
  return {record_at(memory, capacity, position), key + position, step};
}

KS_HOST_DEVICE inline void publish(const slot& space, header fields) {
  fields.step = space.step;
  fields.seal = seal_of(fields, space.salt);
  *reinterpret_cast<header*>(space.record) = fields;
}

/// Word `index` of the packed tensor, padded with zeros.
template <bool Direct>
KS_HOST_DEVICE word load_word(const job& work, std::uint64_t index) {
  const layout& source = work.source;
  if (Direct && (index + 1) * sizeof(word) <= work.bytes) return reinterpret_cast<const word*>(source.data)[index];
  const bool by_byte = Direct || source.bits < 8;
  const int unit_bits = by_byte ? 8 : source.bits;
  const auto units = static_cast<std::int64_t>(by_byte ? work.bytes : source.size);
  auto unit = static_cast<std::int64_t>(index * (128 / unit_bits));
  word result{};
  for (int bit = 0; bit < 128 && unit < units; bit += unit_bits, ++unit) {
    const std::uint64_t code = Direct    ? source.data[unit]
                               : by_byte ? packed_byte(source, 0, source.size, unit)
                                         : source.code_at(unit);
    result.low |= bit < 64 ? code << bit : 0;
    result.high |= bit < 64 ? 0 : code << (bit - 64);
  }
  return result;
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
      if (chunks.checksummed) checksum += hash(value, space.salt + alignment + i * sizeof(word));
    }
    if (chunks.checksummed) {
      checksum = block.sum(checksum);
    } else {
      block.flush();
    }
    const std::uint32_t flags = chunks.checksummed ? std::uint32_t{checksummed} : 0;
    if (block.thread() == 0)
      publish(space, {work.point, 0, stated_rows, part, bytes, chunks.bytes, 0, flags, checksum, 0});
  }
}

template <bool Direct, class Block>
KS_HOST_DEVICE void send_snapshot(Block block, control& state, const job& work, chunking chunks) {
  send_chunks<Direct>(block, state, work, chunks, block.index(), block.count());
}

/// A digest as a payload: whole words, with no padding that a checksum would have to guess.
struct digest_payload {
  digest values;
  std::uint64_t unused = 0;
};

KS_HOST_DEVICE inline void publish_digest(const slot& space, header fields, const digest& values) {
  struct in_words {
    word words[sizeof(digest_payload) / sizeof(word)];
  };
  const auto payload = detail::bit_cast<in_words>(digest_payload{values});
  for (std::uint32_t i = 0; i < sizeof payload / sizeof(word); ++i) {
    reinterpret_cast<word*>(space.record + alignment)[i] = payload.words[i];
    fields.checksum += hash(payload.words[i], space.salt + alignment + i * sizeof(word));
  }
  publish(space, fields);
}

/// Sends a digest of this block's share of the valid rows; the host merges them. The first block ever to see an alarm
/// then sends the whole tensor, so no block waits for another. `Reader` says how elements are read:
///
///   direct, width     whether by `load_word<true>`, and how many at a time
///   load(work, i)     the i-th group of `width` elements
///   add(digest, group, n)
template <class Reader, class Block>
KS_HOST_DEVICE void send_digest(Block block, control& state, const job& work) {
  const std::int64_t first = std::int64_t{block.index()} * Block::threads + block.thread();
  const std::int64_t stride = std::int64_t{block.count()} * Block::threads;
  auto next = first * Reader::width < work.source.size ? Reader::load(work, first) : typename Reader::group{};
  const std::int64_t stated_rows = work.stated_rows();
  const double limit = state.limit;
  const slot space = block.share(block.thread() == 0 ? claim<Block>(state, work, sizeof(digest_payload)) : slot{});
  if (space.record == nullptr) return;

  const std::int64_t count = rows_to_watch(stated_rows, work.rows) * work.row_size;
  basic_digest<typename Reader::real, std::uint32_t> partial;
  for (std::int64_t i = first; i * Reader::width < count; i += stride) {
    const auto group = next;
    if ((i + stride) * Reader::width < count) next = Reader::load(work, i + stride);
    const std::int64_t left = count - i * Reader::width;
    Reader::add(partial, group, left < Reader::width ? static_cast<int>(left) : Reader::width);
  }
  partial = block.merge(partial);

  bool keep = false;
  if (block.thread() == 0) {
    keep = partial.raises_alarm(work.source.type, limit) && Block::add(state.alarms, 1) == 0;
    digest values;
    values.merge(partial);
    const std::uint32_t flags = holds_digest | checksummed | (keep ? std::uint32_t{keeps_values} : 0);
    publish_digest(space,
                   {work.point, 0, stated_rows, block.index(), sizeof(digest_payload), 0, block.count(), flags, 0, 0},
                   values);
  }
  if (block.share(keep)) send_chunks<Reader::direct>(block, state, work, {largest_payload, false}, 0, 1);
}

/// Any dtype and any strides, an element at a time.
struct element_reader {
  using real = double;
  using group = double;
  static constexpr bool direct = false;
  static constexpr int width = 1;

  KS_HOST_DEVICE static group load(const job& work, std::int64_t index) {
    return decode(work.source.type, work.source.code_at(index));
  }
  template <class Digest>
  KS_HOST_DEVICE static void add(Digest& into, group value, int) {
    into.add(value);
  }
};

/// Contiguous elements of `Bits` bits, which `Widen::from` turns into floats.
template <int Bits, class Widen>
struct word_reader {
  using real = float;
  using group = word;
  static constexpr bool direct = true;
  static constexpr int width = 128 / Bits;

  KS_HOST_DEVICE static group load(const job& work, std::int64_t index) { return load_word<true>(work, index); }
  template <class Digest>
  KS_HOST_DEVICE static void add(Digest& into, group codes, int count) {
    for (int i = 0; i < width; ++i) {
      const std::uint64_t half = i < width / 2 ? codes.low : codes.high;
      if (i < count)
        into.add(Widen::from(static_cast<std::uint32_t>(half >> (i * Bits % 64) & detail::low_bits(Bits))));
    }
  }
};

/// For f32, and for bf16, which is its upper half.
template <int Bits>
struct upper_bits_of_float {
  KS_HOST_DEVICE static float from(std::uint32_t code) { return detail::bit_cast<float>(code << (32 - Bits)); }
};

}  // namespace kernelscope::ring
