#pragma once

// Moves a kernel's inputs, and adds up how far its reference's results follow.

#include <cmath>

#include "backend/elementwise_ops/filling.hpp"
#include "backend/mask_fill.hpp"

namespace kernelscope::elementwise_ops {

KS_HOST_DEVICE inline double value_at(const layout& values, std::int64_t flat) {
  return decode(values.type, values.code_at(flat));
}

/// `value * factor + offset`, then moved at random. What stands for minus infinity stays, and zero has a move of its
/// own.
struct adjustment {
  layout source;
  double factor = 1, offset = 0;
  /// The largest move, as a share of the value or of `least_size` if that is more.
  double largest_move = 0, least_size = 0;
  double move_of_zero = 0;
  std::uint64_t seed = 0;

  KS_HOST_DEVICE std::uint64_t code(dtype to, std::int64_t flat) const {
    const double given = value_at(source, flat);
    if (given - given != 0 || is_usual_fill(given)) return encode(to, given);
    const double value = given * factor + offset;
    const double reach = value == 0 ? move_of_zero : largest_move * fmax(fabs(value), least_size);
    return encode(to, reach == 0 ? value : value + (2 * random_bits(seed, flat).fraction() - 1) * reach,
                  overflow::saturate);
  }
};

/// Adds the square of a sample's distance. The sum is not finite where a sample is not.
struct added_move {
  layout squares, expected, sample;

  KS_HOST_DEVICE std::uint64_t code(dtype to, std::int64_t flat) const {
    const double move = value_at(sample, flat) - value_at(expected, flat);
    return encode(to, value_at(squares, flat) + move * move);
  }
};

/// The expected value plus one deviation of its noise, from causes that add in squares.
struct noise_sample {
  layout expected, squared_moves;
  double per_draw = 0;
  /// Other results of the reference. Where one is not finite, it adds nothing.
  layout in_f32, in_own_precision;
  double f32_weight = 0;
  /// The latter adds at most this many times the noise from the moves and from `own_rounding` of the value.
  double most_own = 0, own_rounding = 0;
  double relative = 0, absolute = 0, margin = 1;

  KS_HOST_DEVICE std::uint64_t code(dtype to, std::int64_t flat) const {
    const double value = value_at(expected, flat), moves = value_at(squared_moves, flat) * per_draw;
    const double single = f32_weight * finite_distance(value_at(in_f32, flat), value);
    const double own_limit = most_own * sqrt(moves + square(own_rounding * value));
    const double own = fmin(finite_distance(value_at(in_own_precision, flat), value), own_limit);
    const double squares = moves + square(single) + square(own) + square(relative * value) + square(absolute);
    return encode(to, value + margin * sqrt(squares));
  }

 private:
  KS_HOST_DEVICE static double square(double value) { return value * value; }
  KS_HOST_DEVICE static double finite_distance(double a, double b) {
    const double distance = fabs(a - b);
    return distance - distance == 0 ? distance : 0;
  }
};

}  // namespace kernelscope::elementwise_ops
