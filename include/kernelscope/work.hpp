#pragma once

#include "kernelscope/dtype.hpp"

namespace kernelscope {

/// What one call does, for turning times into rates. Leave at 0 what is not known.
struct work {
  constexpr work() = default;
  /// Takes any arithmetic types, so that `{2 * m * n * k, size}` is no narrowing error.
  template <class Flops, class Bytes>
  constexpr work(Flops flop_count, Bytes byte_count, dtype operands = dtype::f32)
      : flops(static_cast<double>(flop_count)), bytes(static_cast<double>(byte_count)), type(operands) {}

  /// A multiply-add counts two.
  double flops = 0;
  /// Read plus written.
  double bytes = 0;
  /// Chooses the peak that `benchmark` holds `flops` against.
  dtype type = dtype::f32;
};

}  // namespace kernelscope
