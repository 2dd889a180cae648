#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <memory>
#include <vector>

#include "kernelscope/compare.hpp"
#include "kernelscope/summarize.hpp"

// Plain loops in long double, which holds every 64-bit integer and the square of every f64.

namespace ks = kernelscope;

/// A test tensor: bytes on the host, and a view of them.
struct sample {
  std::shared_ptr<std::vector<unsigned char>> bytes;
  ks::tensor_view view;
};

inline sample make_sample(ks::dtype type, const ks::dims& shape,
                          const std::function<std::uint64_t(std::int64_t)>& code_at) {
  std::int64_t size = 1;
  for (const std::int64_t length : shape) size *= length;
  const int bits = ks::info(type).bits;
  auto bytes = std::make_shared<std::vector<unsigned char>>((size * bits + 7) / 8);
  for (std::int64_t i = 0; i < size; ++i) {
    const std::uint64_t code = code_at(i);
    for (int bit = 0; bit < bits; bit += bits < 8 ? 1 : 8) {
      const std::int64_t at = i * bits + bit;
      (*bytes)[at / 8] |= static_cast<unsigned char>(bits < 8 ? (code >> bit & 1) << at % 8 : code >> bit);
    }
  }
  return {bytes, ks::view(bytes->data(), type, shape)};
}

inline sample sample_of(ks::dtype type, const ks::dims& shape, const std::function<double(std::int64_t)>& value_at) {
  return make_sample(type, shape,
                     [&](std::int64_t i) { return ks::encode(type, value_at(i), ks::overflow::nonfinite); });
}

inline long double exactly(ks::scalar value) {
  if (value.type == ks::dtype::i64) return static_cast<long double>(static_cast<std::int64_t>(value.code));
  return value.type == ks::dtype::u64 ? static_cast<long double>(value.code) : static_cast<double>(value);
}

inline long double value_at(const ks::tensor_view& tensor, const ks::dims& index) {
  const int bits = ks::info(tensor.type()).bits;
  std::int64_t first = tensor.bit_offset();
  for (int axis = 0; axis < tensor.rank(); ++axis) first += index[axis] * tensor.strides()[axis] * bits;
  std::uint64_t code = 0;
  for (int bit = 0; bit < bits; bit += bits < 8 ? 1 : 8) {
    const std::uint64_t byte = static_cast<const unsigned char*>(tensor.data())[(first + bit) >> 3];
    code |= (bits < 8 ? byte >> ((first + bit) & 7) & 1 : byte) << bit;
  }
  return exactly({tensor.type(), code});
}

inline void for_each_index(const ks::tensor_view& tensor, const std::function<void(const ks::dims&)>& visit) {
  ks::dims index = tensor.shape();
  for (int axis = 0; axis < index.size(); ++axis) index[axis] = 0;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    visit(index);
    for (int axis = index.size() - 1; axis >= 0 && ++index[axis] == tensor.shape()[axis]; --axis) index[axis] = 0;
  }
}

/// Within `precision` of `scale`, or the same once both are rounded to double.
inline testing::AssertionResult is_near(double actual, long double expected, long double scale, double precision) {
  if (actual == static_cast<double>(expected) || std::abs(actual - expected) <= precision * std::abs(scale)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << actual << " is not " << expected;
}

inline void check_summary(const ks::summary& actual, const ks::tensor_view& tensor, double precision) {
  std::vector<long double> finite;
  std::int64_t nans = 0, infs = 0, zeros = 0;
  long double low = INFINITY, high = -INFINITY, sum = 0, size = 0, squares = 0;
  ks::dims low_at, high_at;
  for_each_index(tensor, [&](const ks::dims& index) {
    const long double x = value_at(tensor, index);
    nans += std::isnan(x), infs += std::isinf(x), zeros += x == 0;
    if (!std::isfinite(x)) return;
    finite.push_back(x);
    if (x < low) low = x, low_at = index;
    if (x > high) high = x, high_at = index;
    sum += x, size += std::abs(x), squares += x * x;
  });
  ASSERT_EQ(actual.count, tensor.size());
  ASSERT_EQ(actual.finite_count, static_cast<std::int64_t>(finite.size()));
  EXPECT_EQ(actual.nan_count, nans);
  EXPECT_EQ(actual.inf_count, infs);
  EXPECT_EQ(actual.zero_count, zeros);
  if (finite.empty()) return;
  EXPECT_EQ(exactly(actual.min), low);
  EXPECT_EQ(exactly(actual.max), high);
  EXPECT_EQ(value_at(tensor, actual.min_index), low);
  EXPECT_EQ(value_at(tensor, actual.max_index), high);
  if (tensor.is_contiguous()) {
    EXPECT_EQ(actual.min_index, low_at);
    EXPECT_EQ(actual.max_index, high_at);
  }
  const auto count = static_cast<long double>(finite.size());
  long double above_low = 0, deviations = 0;
  for (const long double x : finite) above_low += (x - low) / count;
  for (const long double x : finite) deviations += (x - low - above_low) * (x - low - above_low);
  EXPECT_TRUE(is_near(actual.sum, sum, size, precision));
  EXPECT_TRUE(is_near(actual.mean, sum / count, size / count, precision));
  EXPECT_TRUE(is_near(actual.sum_of_squares, squares, squares, precision));
  EXPECT_TRUE(is_near(actual.stddev, std::sqrt(deviations / count), std::sqrt(deviations / count), 20 * precision));
}

inline long double ulp_at(long double value, ks::dtype a, ks::dtype b) {
  if (!ks::is_floating(a) && !ks::is_floating(b)) return 1;
  const bool first =
      !ks::is_floating(b) || (ks::is_floating(a) && ks::info(a).mantissa_bits < ks::info(b).mantissa_bits);
  const ks::dtype_info format = ks::info(first ? a : b);
  const int lowest = (format.mantissa_bits > 0 ? 1 : 0) - format.bias;
  return std::ldexp(
      1.0L, std::max(value == 0 ? lowest : std::ilogb(static_cast<double>(value)), lowest) - format.mantissa_bits);
}

/// Takes the limits from `actual`, and checks everything that follows from them.
inline void check_comparison(const ks::comparison& actual, const ks::tensor_view& reference, const ks::tensor_view& run,
                             double precision) {
  std::int64_t finite = 0, mismatches = 0, nonfinite = 0;
  long double dd = 0, xx = 0, yy = 0, xy = 0, absolute = 0, relative = 0, ulp = 0;
  ks::dims first_mismatch, absolute_at;
  for_each_index(reference, [&](const ks::dims& index) {
    const long double x = value_at(reference, index), y = value_at(run, index), error = std::abs(y - x);
    const bool both_finite = std::isfinite(x) && std::isfinite(y);
    const double allowed = actual.atol + actual.rtol * std::abs(static_cast<double>(x));
    if (both_finite ? static_cast<double>(error) > allowed : x != y) {
      if (mismatches++ == 0) first_mismatch = index;
      nonfinite += !both_finite;
    }
    if (!both_finite) return;
    ++finite, dd += error * error, xx += x * x, yy += y * y, xy += x * y;
    // Errors are reported as doubles, so those that round to the same one tie.
    if (static_cast<double>(error) > static_cast<double>(absolute)) absolute = error, absolute_at = index;
    if (error > 0) relative = std::max(relative, error / std::abs(x));
    ulp = std::max(ulp, error / ulp_at(x, reference.type(), run.type()));
  });
  EXPECT_EQ(actual.mismatch_count, mismatches);
  EXPECT_EQ(actual.nonfinite_count, nonfinite);
  EXPECT_TRUE(is_near(actual.max_absolute.error, absolute, absolute, precision));
  EXPECT_TRUE(is_near(actual.max_relative.error, relative, relative, precision));
  EXPECT_TRUE(is_near(actual.max_ulp.error, ulp, ulp, precision));
  if (reference.is_contiguous() && run.is_contiguous()) {
    EXPECT_EQ(actual.first_mismatch.index, first_mismatch);
    EXPECT_EQ(actual.max_absolute.index, absolute_at);
  }
  for (const ks::worst_element& worst : {actual.max_absolute, actual.max_relative, actual.max_ulp}) {
    if (worst.error == 0) continue;
    EXPECT_EQ(exactly(worst.reference), value_at(reference, worst.index));
    EXPECT_EQ(exactly(worst.run), value_at(run, worst.index));
  }
  if (xx == 0 || yy == 0) return;
  EXPECT_TRUE(is_near(actual.mse, dd / finite, dd / finite, precision));
  EXPECT_TRUE(is_near(actual.relative_l2, std::sqrt(dd / xx), std::sqrt(dd / xx), precision));
  EXPECT_TRUE(is_near(actual.cosine, xy / std::sqrt(xx * yy), 1, precision));
}
