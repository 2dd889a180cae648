#pragma once

#include <cstdint>

#include "backend/ring/protocol.hpp"
#include "kernelscope/codec.hpp"

namespace kernelscope::ring {

/// What watch mode keeps of a tensor. It is leaner than the state of `summarize`, because merging it across a block is
/// most of what a small trace point costs. Sums are doubles, so that they hold up while the values blow up.
template <class Real, class Count>
struct basic_digest {
  Real min = static_cast<Real>(__builtin_huge_val()), max = static_cast<Real>(-__builtin_huge_val());
  double sum = 0, sum_of_squares = 0;
  Count nans = 0, infinities = 0, zeros = 0;

  KS_HOST_DEVICE void add(Real value) {
    const bool finite = __builtin_fabs(value) < __builtin_huge_val();
    nans += value != value ? 1 : 0;
    infinities += !finite && value == value ? 1 : 0;
    zeros += value == 0 ? 1 : 0;
    min = finite && value < min ? value : min;
    max = finite && value > max ? value : max;
    const double wide = finite ? value : 0;
    sum += wide;
    sum_of_squares += wide * wide;
  }

  template <class OtherReal, class OtherCount>
  KS_HOST_DEVICE void merge(const basic_digest<OtherReal, OtherCount>& other) {
    min = other.min < min ? other.min : min;
    max = other.max > max ? other.max : max;
    sum += other.sum;
    sum_of_squares += other.sum_of_squares;
    nans += other.nans;
    infinities += other.infinities;
    zeros += other.zeros;
  }

  /// Integers never do: a token's number is no activation.
  KS_HOST_DEVICE bool raises_alarm(bool is_floating, double limit) const {
    return nans + infinities > 0 || ((max > limit || min < -limit) && is_floating);
  }
};

using digest = basic_digest<double, std::uint64_t>;

/// One block's digest, as it travels.
struct packed_digest {
  word range, sums, counts;
  /// Nonzero if the whole tensor follows.
  std::uint64_t keeps_values;
  /// The header may arrive first, so this has a seal of its own.
  std::uint64_t seal;
};

template <class Real>
KS_HOST_DEVICE packed_digest pack(const basic_digest<Real, std::uint32_t>& part, bool keeps_values) {
  const auto bits = [](double value) { return detail::bit_cast<std::uint64_t>(value); };
  return {{bits(part.min), bits(part.max)},
          {bits(part.sum), bits(part.sum_of_squares)},
          {std::uint64_t{part.nans} << 32 | part.infinities, part.zeros},
          keeps_values ? 1U : 0U,
          0};
}

inline digest unpack(const packed_digest& packed) {
  const auto real = [](std::uint64_t bits) { return detail::bit_cast<double>(bits); };
  return {real(packed.range.low), real(packed.range.high), real(packed.sums.low),
          real(packed.sums.high), packed.counts.low >> 32, packed.counts.low & detail::low_bits(32),
          packed.counts.high};
}

KS_HOST_DEVICE inline std::uint64_t seal_of(const packed_digest& packed, std::uint64_t key, std::uint64_t position) {
  return position + hash_fields<8>(key, packed.range.low, packed.range.high, packed.sums.low, packed.sums.high,
                                   packed.counts.low, packed.counts.high, packed.keeps_values);
}

/// The start of every record, and all of one that holds a digest.
struct line {
  header fields;
  packed_digest digest;
};
static_assert(sizeof(line) == alignment);

}  // namespace kernelscope::ring
