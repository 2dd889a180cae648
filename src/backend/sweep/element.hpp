#pragma once

#include <cmath>
#include <cstdint>

#include "backend/mask_fill.hpp"
#include "core/layout.hpp"

// One place in two tensors that differ, and its error over the local scale. Host and device give an element the same
// bits: no product here feeds a sum, except in an explicit `fmaf`, so there is nothing for a compiler to contract.
// Conditions are joined with & and |, since loops over them must have no branch to be vectorised.

namespace kernelscope::sweep {

/// Values and errors are cut down to these, so that their differences and their sums stay finite.
inline constexpr float largest_value = 1e32F, largest_error = 1e30F;

/// What the first sweep finds out about a row, for the later ones.
struct row_summary {
  float inverse_scale = 1;
  /// That of its worst element.
  float badness = 0;
};

/// Two tensors of one size, in rows of `columns`. The last row may be short.
struct weighed_pair {
  layout reference, run;
  std::int64_t size = 0, rows = 0, columns = 1;
  /// A power of two that brings extreme values within the range of float.
  double prescale = 1;
  /// On each side, values up to this are the fill of a mask, as the usual fills are.
  double reference_fill = 0, run_fill = 0;
  /// No value of the reference above this is a fill.
  float highest_fill = 0;
  /// Whether the values must be decoded to doubles.
  bool is_wide = false;
  /// The local scale: a floor under that of a row, and a factor for each column.
  float least_scale = 0;
  const float* squared_columns = nullptr;
  /// A sweeper provides these.
  row_summary* summaries = nullptr;
  /// A flag for each unit of `unit_size` elements, and again from the start after `unit_count`. Null for none.
  const std::uint8_t* excluded = nullptr;
  std::int64_t unit_count = 1, unit_size = 1, unit_offset = 0;

  KS_HOST_DEVICE int length_of(std::int64_t row) const {
    return static_cast<int>(row + 1 < rows ? columns : size - row * columns);
  }
  KS_HOST_DEVICE bool excludes(std::int64_t flat) const {
    return excluded != nullptr && excluded[(unit_offset + flat) / unit_size % unit_count] != 0;
  }
};

enum class role : std::int32_t {
  ordinary,
  broken,         ///< A NaN or an infinity that the other side lacks.
  left_out,       ///< Masked on both sides, the same NaN or infinity on both, or excluded.
  left_out_zero,  ///< Excluded, and zero in the run.
  outside,        ///< No element: padding, or a place that the sweep does not take in.
};

/// The reference, the run and their difference, times the prescale. All are zero unless the element is ordinary.
struct element_values {
  float x = 0, y = 0, difference = 0;
  role is = role::outside;
};

struct element {
  std::int64_t flat = 0;
  /// The reference and the run, times the prescale; the inverse of the local scale; and the difference times that.
  /// All are zero unless the element is ordinary.
  float x = 0, y = 0, weight = 0, error = 0;
  /// Of its row.
  float inverse_scale = 1;
  role is = role::ordinary;

  KS_HOST_DEVICE bool is_ordinary() const { return is == role::ordinary; }
  /// The magnitude of the error, which is infinite for a broken element.
  KS_HOST_DEVICE float badness() const { return is == role::broken ? HUGE_VALF : fabsf(error); }
};

/// With its values as they are stored.
struct picked_element : element {
  std::uint64_t reference_code = 0, run_code = 0;
};

template <class T>
KS_HOST_DEVICE T smaller(T a, T b) {
  return a < b ? a : b;
}
template <class T>
KS_HOST_DEVICE T larger(T a, T b) {
  return a > b ? a : b;
}
template <class T>
KS_HOST_DEVICE T capped(T value, T limit) {
  return smaller(larger(value, -limit), limit);
}
KS_HOST_DEVICE inline bool is_finite(double value) { return std::fabs(value) < HUGE_VAL; }

KS_HOST_DEVICE inline float value_of_bf16(std::uint32_t code) { return detail::bit_cast<float>(code << 16); }

KS_HOST_DEVICE inline float value_of_f16(std::uint32_t code) {
  constexpr std::uint32_t f16_infinity = 0x7C00, f32_exponent = 0x7F800000;
  const std::uint32_t magnitude = code & 0x7FFF, sign = (code & 0x8000) << 16;
  // In a float's fields, the exponent lacks only the difference of the two biases.
  const auto finite = detail::bit_cast<std::uint32_t>(detail::bit_cast<float>(magnitude << 13) * 0x1p112F);
  return detail::bit_cast<float>(sign | (magnitude < f16_infinity ? finite : f32_exponent | magnitude << 13));
}

/// What `decode` gives, with a short way for the usual dtypes.
KS_HOST_DEVICE inline double value_of(dtype type, std::uint64_t code) {
  const auto word = static_cast<std::uint32_t>(code);
  if (type == dtype::f32) return detail::bit_cast<float>(word);
  if (type == dtype::bf16) return value_of_bf16(word);
  if (type == dtype::f16) return value_of_f16(word);
  return decode(type, code);
}

KS_HOST_DEVICE inline double value_at(const layout& values, std::int64_t flat) {
  return value_of(values.type, values.code_at(flat));
}

/// For a pair that is not wide: whether a value of the reference is no fill, is finite, and needs no cutting down.
KS_HOST_DEVICE inline bool is_plain(float highest_fill, float x) { return (x > highest_fill) & (x < largest_value); }

/// For a pair that is not wide: whether two values are ordinary, and need no cutting down.
KS_HOST_DEVICE inline bool are_ordinary(float highest_fill, float x, float y) {
  const bool run_is_plain = fabsf(y) < largest_value;
  return is_plain(highest_fill, x) & run_is_plain;
}

/// What `classify` gives for most values of a pair that is not wide. For the others, the role is `outside`.
KS_HOST_DEVICE inline element_values classify_quickly(float highest_fill, float x, float y) {
  const bool is_ordinary = are_ordinary(highest_fill, x, y);
  const bool run_is_finite = fabsf(y) < HUGE_VALF, is_broken = is_plain(highest_fill, x) & !run_is_finite;
  const role special = is_broken ? role::broken : role::outside;
  const float a = is_ordinary ? x : 0, b = is_ordinary ? y : 0;
  return {a, b, b - a, is_ordinary ? role::ordinary : special};
}

/// For two finite values that are not masked.
KS_HOST_DEVICE inline element_values ordinary_values(double prescale, double x, double y) {
  const auto narrowed = [&](double value) {
    return static_cast<float>(capped<double>(value * prescale, largest_value));
  };
  const float a = narrowed(x), b = narrowed(y), exact = narrowed(y - x);
  // Where the two are near, floats lose what doubles keep. Elsewhere the difference must agree with the floats.
  return {a, b, fabsf(b - a) < fabsf(b) ? exact : b - a, role::ordinary};
}

KS_HOST_DEVICE inline element_values classify(const weighed_pair& pair, double x, double y) {
  const bool is_masked = (x <= pair.reference_fill || is_usual_fill(x)) && (y <= pair.run_fill || is_usual_fill(y));
  if (!is_masked && is_finite(x) && is_finite(y)) return ordinary_values(pair.prescale, x, y);
  const bool are_alike = x == y || (std::isnan(x) && std::isnan(y));
  return {0, 0, 0, is_masked || are_alike ? role::left_out : role::broken};
}

KS_HOST_DEVICE inline element_values excluded_values(double y) {
  return {0, 0, 0, y == 0 ? role::left_out_zero : role::left_out};
}

/// From the values as they are stored.
KS_HOST_DEVICE inline element_values values_of(const weighed_pair& pair, std::int64_t flat, double x, double y) {
  if (pair.excludes(flat)) return excluded_values(y);
  if (pair.is_wide) return classify(pair, x, y);
  const element_values quick = classify_quickly(pair.highest_fill, static_cast<float>(x), static_cast<float>(y));
  return quick.is == role::outside ? classify(pair, x, y) : quick;
}

/// Kadlec's constants for an inverse root.
inline constexpr std::int32_t root_guess_bits = 0x5F1FFFF9;
inline constexpr float root_step_factor = 0.703952253F, root_step_base = 2.38924456F;

/// 1 / sqrt(value) to a thousandth: a guess from the bits, and one step towards the root. Processors' own estimates
/// differ from each other, and a root and a division take as long as the rest of a sweep.
KS_HOST_DEVICE inline float inverse_root(float value) {
  const auto guess = detail::bit_cast<float>(root_guess_bits - (detail::bit_cast<std::int32_t>(value) >> 1));
  return guess * root_step_factor * fmaf(-value * guess, guess, root_step_base);
}

/// The inverse of the size that an element's rounding noise is proportional to: its own, its row's and its column's.
KS_HOST_DEVICE inline float weight_of(float x, float inverse_scale, float squared_column) {
  const float own = x * inverse_scale;
  return inverse_scale * inverse_root(fmaf(own, own, squared_column));
}

KS_HOST_DEVICE inline element weigh(std::int64_t flat, const element_values& values, float inverse_scale,
                                    float squared_column) {
  const float if_ordinary = weight_of(values.x, inverse_scale, squared_column);
  const float weight = values.is == role::ordinary ? if_ordinary : 0;
  return {flat,          values.x, values.y, weight, capped(values.difference * weight, largest_error),
          inverse_scale, values.is};
}

/// Once the rows' scales are known.
KS_HOST_DEVICE inline picked_element pick_at(const weighed_pair& pair, std::int64_t flat) {
  const std::uint64_t x = pair.reference.code_at(flat), y = pair.run.code_at(flat);
  const element_values values = values_of(pair, flat, value_of(pair.reference.type, x), value_of(pair.run.type, y));
  const std::int64_t row = flat / pair.columns, column = flat - row * pair.columns;
  return {weigh(flat, values, pair.summaries[row].inverse_scale, pair.squared_columns[column]), x, y};
}

}  // namespace kernelscope::sweep
