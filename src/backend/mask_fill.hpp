#pragma once

#include "kernelscope/codec.hpp"

namespace kernelscope {

/// Below -10000 as bf16 rounds it, with scores added.
inline constexpr double least_usual_fill = 9950;

KS_HOST_DEVICE inline bool is_near_fill(double value, double fill, double share) {
  return value < fill * (1 - share) && value > fill * (1 + share);
}

/// What engines write for minus infinity.
KS_HOST_DEVICE inline bool is_usual_fill(double value) {
  constexpr double lowest_f64 = -1.79e308, lowest_f32 = -3.39e38, lowest_f16 = -65504;
  if (!(value < -least_usual_fill)) return false;
  const bool is_lowest =
      value < lowest_f64 || is_near_fill(value, lowest_f32, 0.01) || is_near_fill(value, lowest_f16, 0.001);
  return is_lowest || is_near_fill(value, -1e9, 0.005) || is_near_fill(value, -1e4, 0.005);
}

}  // namespace kernelscope
