#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "kernelscope/dtype.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope::diagnose::weights {

/// A way to store weights, by the step between the values that it can hold.
struct weight_format {
  static constexpr std::int64_t whole_row = -1, whole_tensor = -2;

  std::string_view name;
  /// How many neighbours in a row share a scale. 0 for a plain dtype.
  std::int64_t block = 0;
  /// The steps from zero to a block's largest magnitude or, with an offset, from its least value to its largest.
  double steps = 0;
  bool has_offset = false;
  /// Where the scales of 256 neighbours are themselves whole numbers of a step, the largest such number.
  double scale_steps = 1;
  /// Of the codes, if they are floats.
  std::optional<dtype> floats{};

  bool is_quantised() const { return block != 0; }
  /// Adds the square of the step at each value of a row. `largest` is the tensor's largest magnitude.
  void add_squared_steps(std::span<const double> row, double largest, std::span<double> squares) const;
  /// Orders formats from the finest to the coarsest.
  double coarseness() const;
};

/// Integers have no step.
weight_format plain_format(dtype type);

/// For a GGUF type such as Q4_K, or a name that `--precision` takes. Of int8, fp8, int4 and fp4 it is not known which
/// values share a scale, so the coarsest grouping in use is assumed.
weight_format named_format(std::string_view name);

/// Sums of products of the original values (x) and the errors (e), each in steps of the format.
struct error_sums {
  double count = 0, xx = 0, xe = 0, ee = 0;

  void operator+=(const error_sums& more) { *this = {count + more.count, xx + more.xx, xe + more.xe, ee + more.ee}; }
  /// The least-squares factor from the original to the stored values, less 1.
  double gain() const { return xx > 0 ? xe / xx : 0; }
};

/// How far a stored weight is from its original.
struct weight_measurement {
  /// Sums of squares, in the weight's own units: of the original, of the errors, and of what rounding should give.
  double signal = 0, error = 0, rounding = 0;
  error_sums all;
  std::vector<error_sums> rows;
  /// In steps: the largest error, and the largest root mean square of a column.
  double peak = 0, worst_column = 0;
  /// NaNs and infinities that the other side lacks.
  std::int64_t nonfinite_errors = 0;
};

/// One pass over two host tensors of one shape, whose values have been through these formats.
weight_measurement measure_weight(const tensor_view& original, const tensor_view& stored,
                                  std::span<const weight_format> formats);

}  // namespace kernelscope::diagnose::weights
