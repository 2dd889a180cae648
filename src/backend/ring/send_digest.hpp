#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "backend/ring/digest.hpp"
#include "backend/ring/send_values.hpp"

namespace kernelscope::ring {

/// The digest of one thread's groups among the first `count` elements.
template <class Reader, bool OneGroup>
KS_HOST_DEVICE auto digest_groups(const job& work, std::int64_t first, std::int64_t stride, std::int64_t count) {
  using partial = basic_digest<typename Reader::real, std::uint32_t>;
  const auto of_group = [&](typename Reader::group group, std::int64_t index) {
    const std::int64_t left = count - index * Reader::width;
    return Reader::template digest_of<partial>(group, left < Reader::width ? static_cast<int>(left) : Reader::width);
  };
  if (first * Reader::width >= count) return partial{};
  auto next = Reader::load(work, first);
  if constexpr (OneGroup) {
    return of_group(next, first);
  } else {
    partial result;
    for (std::int64_t i = first; i * Reader::width < count; i += stride) {
      const auto group = next;
      if ((i + stride) * Reader::width < count) next = Reader::load(work, i + stride);
      result.merge(of_group(group, i));
    }
    return result;
  }
}

/// Sends a digest of this block's share of the valid rows; the host merges them. The first block ever to see an alarm
/// then sends the whole tensor, so no block waits for another. `OneGroup` promises a worker for every group of
/// elements. `Reader` says how they are read:
///
///   direct, width        whether by `load_word<true>`, and how many make a group
///   load(work, i)        the i-th group
///   digest_of(group, n)  of its first n elements
template <class Reader, bool OneGroup, class Block>
KS_HOST_DEVICE void send_digest(Block block, control& state, const job& work) {
  constexpr unsigned workers = Block::threads - Block::first_worker;
  const std::int64_t stated_rows = work.stated_rows();
  slot space{};
  if (block.thread() == 0) space = claim<Block>(state, work, 0);
  // A large tensor is not read for a point that is off. A small one is read while the claim travels.
  if (!OneGroup && (space = block.share(space)).record == nullptr) return;

  basic_digest<typename Reader::real, std::uint32_t> partial;
  bool alarmed = false;
  if (static_cast<int>(block.thread()) >= static_cast<int>(Block::first_worker)) {
    const std::int64_t first = block.index() * workers + block.thread() - Block::first_worker;
    const std::int64_t count = rows_to_watch(stated_rows, work.rows) * work.row_size;
    const double limit = state.limit;
    partial = block.merge(digest_groups<Reader, OneGroup>(work, first, block.count() * workers, count));
    alarmed = partial.raises_alarm(work.is_floating, limit);
  }
  if (OneGroup && (space = block.share(space)).record == nullptr) return;

  bool keep = false;
  if (block.thread() == Block::first_worker) {
    keep = __builtin_expect(alarmed, 0) && Block::add(state.alarms, 1) == 0;
    packed_digest packed = pack(partial, keep);
    packed.seal = seal_of(packed, space.key, space.position);
    reinterpret_cast<line*>(space.record)->digest = packed;
  }
  if (block.thread() == 0) {
    publish(space, {work.point, space.step, stated_rows, block.index(), 0, 0, block.count(), holds_digest, 0, 0});
  }
  if (block.any(keep)) send_chunks<Reader::direct>(block, state, work, {largest_payload, false}, 0, 1);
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
  KS_HOST_DEVICE static Digest digest_of(group value, int) {
    Digest result;
    result.add(value);
    return result;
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
  KS_HOST_DEVICE static Digest digest_of(group codes, int count) {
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
    return __builtin_expect(count == width && in_range, 1) ? all : one_by_one<Digest>(codes, count);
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
