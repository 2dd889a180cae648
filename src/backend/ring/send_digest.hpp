#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backend/ring/digest.hpp"
#include "backend/ring/send_values.hpp"

namespace kernelscope::ring {

/// Sends a digest of this block's share of the valid rows; the host merges them. The first block ever to see an alarm
/// then sends the whole tensor, so no block waits for another. `Reader` says how elements are read:
///
///   direct, width          whether by `load_word<true>`, and how many at a time
///   load(work, i)          the i-th group of `width` elements
///   add(digest, group, n)  the first n of them
template <class Reader, class Block>
KS_HOST_DEVICE void send_digest(Block block, control& state, const job& work) {
  const std::int64_t first = std::int64_t{block.index()} * Block::threads + block.thread();
  const std::int64_t stride = std::int64_t{block.count()} * Block::threads;
  auto next = first * Reader::width < work.source.size ? Reader::load(work, first) : typename Reader::group{};
  const double limit = state.limit;
  const gate entry = read_gate<Block>(state, work);
  const std::int64_t stated_rows = work.stated_rows();
  // The answer is not needed until the end, so the claim travels while the block computes.
  const std::uint64_t position = block.thread() == 0 && entry.is_open ? Block::add(state.claimed, sizeof(line)) : 0;
  if (!block.share(entry.is_open)) return;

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
  line message{};
  unsigned char* target = nullptr;
  if (block.thread() == 0) {
    keep = partial.raises_alarm(work.is_floating, limit) && Block::add(state.alarms, 1) == 0;
    const std::uint32_t flags = holds_digest | (keep ? std::uint32_t{keeps_values} : 0);
    message.fields = header{work.point, entry.step, stated_rows, block.index(), 0, 0, block.count(), flags, 0, 0};
    message.digest = pack(partial);
    message.fields.checksum = checksum_of(message.digest, entry.key);
    message.fields.seal = seal_of(message.fields, entry.key, position);
    target = await_space<Block>(state, entry, position, sizeof(line));
  }
  block.write(target, message);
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
    // The square of a 16-bit float is exact in a float, unless it is out of range.
    using sum_type = std::conditional_t<Bits == 16, float, double>;
    constexpr sum_type smallest_safe_square = 1e-30F, largest_safe_square = 1e38F;
    sum_type sum = 0, squares = 0;
    Digest all;
    for (int i = 0; i < width; ++i) {
      const float value = element(codes, i);
      sum += value;
      squares += sum_type{value} * value;
      all.min = fminf(all.min, value);
      all.max = fmaxf(all.max, value);
      all.zeros += value == 0 ? 1 : 0;
    }
    all.sum = sum;
    all.sum_of_squares = squares;
    const bool in_range = squares < largest_safe_square && (squares > smallest_safe_square || all.zeros == width);
    if (__builtin_expect(count < width || !in_range, 0)) all = one_by_one<Digest>(codes, count);
    into.merge(all);
  }

 private:
  template <class Digest>
  KS_HOST_DEVICE __attribute__((noinline)) static Digest one_by_one(group codes, int count) {
    Digest all;
    for (int i = 0; i < count; ++i) all.add(element(codes, i));
    return all;
  }

  KS_HOST_DEVICE static float element(word codes, int index) {
    const std::uint64_t half = index < width / 2 ? codes.low : codes.high;
    return Widen::from(static_cast<std::uint32_t>(half >> (index * Bits % 64) & detail::low_bits(Bits)));
  }
};

/// For f32, and for bf16, which is its upper half.
template <int Bits>
struct upper_bits_of_float {
  KS_HOST_DEVICE static float from(std::uint32_t code) { return detail::bit_cast<float>(code << (32 - Bits)); }
};

}  // namespace kernelscope::ring
