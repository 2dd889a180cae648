#pragma once

#include "backend/sweep/element.hpp"

// A term is a struct whose call operator gives the `totals` of one element. A sweep adds them up.

namespace kernelscope::sweep {

/// What a term's call operator takes after the element. The first two kinds run on vectors: they have no branch, and
/// give nothing for an element that is `outside`.
enum class reads {
  nothing_more,
  stored,    ///< Its `stored_values`.
  anything,  ///< The `weighed_pair`.
};

/// With NaN and infinity, and without the prescale.
struct stored_values {
  double x = 0, y = 0;
  /// The run's element before this one. 1 at the start of the tensor.
  double previous_y = 1;
};

template <int Sums, int Maxima = 0, class Extreme = float>
struct totals {
  static constexpr int sum_count = Sums, maximum_count = Maxima;
  using extreme = Extreme;

  double sums[Sums];
  /// Minus infinity where no element had one.
  Extreme maxima[Maxima > 0 ? Maxima : 1];

  KS_HOST_DEVICE static totals none() {
    totals empty{};
    for (Extreme& maximum : empty.maxima) maximum = -HUGE_VALF;
    return empty;
  }
  KS_HOST_DEVICE void operator+=(const totals& more) {
    for (int i = 0; i < Sums; ++i) sums[i] += more.sums[i];
    if constexpr (Maxima > 0) {
      for (int i = 0; i < Maxima; ++i) maxima[i] = larger(maxima[i], more.maxima[i]);
    }
  }
};

KS_HOST_DEVICE inline double one_if(bool counts) { return counts ? 1.0F : 0.0F; }

/// For a maximum.
template <class T>
KS_HOST_DEVICE T only_if(bool counts, T value) {
  return counts ? value : T{-HUGE_VALF};
}

}  // namespace kernelscope::sweep
