#pragma once

#include <cstdint>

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
  KS_HOST_DEVICE bool raises_alarm(dtype type, double limit) const {
    return nans + infinities > 0 || ((max > limit || min < -limit) && is_floating(type));
  }
};

using digest = basic_digest<double, std::uint64_t>;

}  // namespace kernelscope::ring
