#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backend/cpu/aligned_floats.hpp"
#include "backend/cpu/row_error.hpp"
#include "core/layout.hpp"

namespace kernelscope::diagnose {

/// The length of the rows that a tensor is measured in: its last axes, merged until a row is long enough for
/// statistics. An overlong row is cut up, and then the last row may be short.
std::int64_t row_length(const dims& shape);

/// Up to `count` values, from places that follow no axis.
std::vector<double> sample_values(const layout& values, std::int64_t count);

/// Elements that are left out of a measurement: element `i` is if `units[i / unit_size % units.size()]` is set.
struct exclusion {
  std::vector<bool> units;
  std::int64_t unit_size = 1;
  /// Added to `i`, for a part of the tensor that the units describe.
  std::int64_t first = 0;

  bool empty() const { return units.empty(); }
  std::int64_t unit_of(std::int64_t flat) const { return (first + flat) / unit_size; }
  bool holds(std::int64_t flat) const { return !empty() && units[unit_of(flat) % std::ssize(units)]; }
  bool holds_any(std::int64_t begin, std::int64_t end) const;
};

enum class element_kind : std::uint8_t {
  ordinary,
  masked,           ///< Both sides hold a value that stands for minus infinity.
  both_nonfinite,   ///< The same NaN or infinity on both sides.
  nonfinite_error,  ///< A NaN or an infinity that the other side lacks.
};

/// It knows only the usual masks.
element_kind classify_element(double reference, double run);

/// Two host tensors of one shape, as loops see them.
struct operands {
  operands(const tensor_view& reference_view, const tensor_view& run_view, exclusion left_out = {});

  layout reference, run;
  dims shape;
  std::int64_t size, columns, rows;
  exclusion excluded;
  /// A power of two that brings extreme values well within the range of float. 1 for ordinary ones.
  double prescale = 1;
  /// On each side, values up to this are the fill of a mask.
  double reference_fill, run_fill;

  element_kind classify(double reference_value, double run_value) const;
};

/// One row, in which every element that is not ordinary, or is excluded, has become zero on both sides.
struct row {
  cpu::row_input values;
  cpu::row_extent extent;
  /// The elements that were not made zero.
  std::int64_t ordinary = 0;
  std::int64_t both_nonfinite = 0, nonfinite_errors = 0;

  /// For normal values, sqrt(pi / 2).
  static constexpr float deviation_per_magnitude = 1.25F;
  /// The standard deviation, for normal values. Unlike that, it is neither ruled by a few outliers nor
  /// thinned by the zeros that a ReLU or a mask leaves.
  float magnitude() const {
    return extent.nonzero == 0 ? 0 : deviation_per_magnitude * (extent.reference_sum / extent.nonzero);
  }
};

/// A whole row of ordinary elements, where it is stored.
struct stored_row {
  /// `ahead` is a row that is read soon after.
  cpu::row_bytes values, ahead;
  cpu::row_extent extent;
};

/// Decodes rows a few at a time, so that they stay in the cache. Each thread needs its own.
class row_reader {
 public:
  /// With `in_order`, it decodes ahead of the row that is asked for.
  row_reader(const operands& source, bool in_order);
  row_reader(row_reader&&) = default;
  /// Valid until the next call.
  row read(std::int64_t index);
  /// The row as it is stored, unless it has to be decoded or has an element that `read` would change.
  std::optional<stored_row> read_in_place(std::int64_t index) const;

 private:
  void decode_from(std::int64_t index);
  cpu::row_bytes bytes_of(std::int64_t index) const;
  bool is_plain(const cpu::row_extent& extent, std::int64_t first, std::int64_t count) const;
  /// These take the row's place in the buffers. The first two return how many elements they made zero.
  std::int64_t clear_excluded(std::int64_t first, std::int64_t offset, std::int64_t count);
  std::int64_t clear_masked(std::int64_t offset, std::int64_t count);
  void clear(std::int64_t offset, std::int64_t count);
  void clear_special_elements(std::int64_t first, std::int64_t offset, row& result);

  const operands& source_;
  bool wide_, in_place_;
  /// A row whose reference stays below this magnitude holds no mask.
  double least_fill_;
  std::int64_t batch_rows_, first_row_ = 0, decoded_rows_ = 0;
  /// One allocation, made when it is first needed.
  cpu::aligned_floats decoded_;
  float *reference_ = nullptr, *run_ = nullptr, *difference_ = nullptr;
};

}  // namespace kernelscope::diagnose
