#pragma once

#include <cmath>
#include <cstdint>

#include "backend/elementwise_ops/conversion.hpp"

// Host and device agree to the bit because every step here is one that IEEE 754 rounds exactly. So the logarithm is our
// own, and each multiply-add is written as `fma`: a compiler may or may not fuse one that is not.

namespace kernelscope::elementwise_ops {

/// SplitMix64, with a stream of its own for each element.
class random_bits {
 public:
  KS_HOST_DEVICE random_bits(std::uint64_t seed, std::int64_t flat)
      : state_(mixed(mixed(seed + increment) + static_cast<std::uint64_t>(flat) * increment)) {}

  KS_HOST_DEVICE std::uint64_t next() { return mixed(state_ += increment); }
  /// In [0, 1).
  KS_HOST_DEVICE double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }

 private:
  static constexpr std::uint64_t increment = 0x9E3779B97F4A7C15;

  KS_HOST_DEVICE static std::uint64_t mixed(std::uint64_t bits) {
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
  }

  std::uint64_t state_;
};

/// Of a positive normal number, to 13 digits: ln m = 2 atanh((m - 1) / (m + 1)), with m brought near 1.
KS_HOST_DEVICE inline double reproducible_log(double value) {
  constexpr double root_two = 1.4142135623730951, log_two = 0.6931471805599453;
  const int exponent = static_cast<int>(detail::bit_cast<std::uint64_t>(value * root_two) >> 52) - 1023;
  const double near_one = value * detail::power_of_two(-exponent);
  const double ratio = (near_one - 1) / (near_one + 1), square = ratio * ratio;
  double series = 0;
  for (int odd = 15; odd > 0; odd -= 2) series = fma(series, square, 2.0 / odd);
  return fma(series, ratio, exponent * log_two);
}

struct constant {
  std::uint64_t value;

  KS_HOST_DEVICE std::uint64_t code(dtype /*to*/, std::int64_t /*flat*/) const { return value; }
};

struct uniform {
  std::uint64_t seed;
  /// Whole numbers, for an integer dtype.
  double low, high;

  KS_HOST_DEVICE std::uint64_t code(dtype to, std::int64_t flat) const {
    random_bits random(seed, flat);
    if (is_floating(to)) {
      const double fraction = random.fraction();
      return encode(to, fma(fraction, high, fma(-fraction, low, low)), overflow::saturate);
    }
    const auto first = static_cast<std::int64_t>(low);
    const auto choices = static_cast<std::uint64_t>(static_cast<std::int64_t>(high) - first + 1);
    std::uint64_t bits = random.next();
    // The lowest draws would make some remainders more likely than others.
    while (bits < (0 - choices) % choices) bits = random.next();
    return (static_cast<std::uint64_t>(first) + bits % choices) & detail::low_bits(info(to).bits);
  }
};

/// Marsaglia's polar method.
struct normal {
  std::uint64_t seed;
  double mean, stddev;

  KS_HOST_DEVICE std::uint64_t code(dtype to, std::int64_t flat) const {
    random_bits random(seed, flat);
    double x = 0, square = 0;
    while (square == 0 || square >= 1) {
      x = fma(random.fraction(), 2.0, -1.0);
      const double y = fma(random.fraction(), 2.0, -1.0);
      square = fma(x, x, y * y);
    }
    return encode(to, fma(x * sqrt(-2 * reproducible_log(square) / square), stddev, mean), overflow::saturate);
  }
};

}  // namespace kernelscope::elementwise_ops
