#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "diff/measure/rows.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::diagnose {

/// One way to cut a tensor into slices: along an axis, or into its rows.
struct slicing {
  /// `no_axis` for rows that span several axes.
  int axis = 0;
  std::int64_t length = 1, inner = 1;

  static constexpr int no_axis = -1;
  std::int64_t slice_of(std::int64_t flat) const { return flat / inner % length; }
};

struct earlier_tensor {
  std::string name;
  /// The run's values.
  std::function<loaded_tensor()> read;
};

/// What the run so far says of a tensor.
struct circumstances {
  /// The scaled error that rounding would explain. Zero if only the dtypes are known.
  double noise = 0;
  exclusion excluded;
  /// Tensors of the same size, the latest first.
  std::vector<earlier_tensor> earlier;
};

/// A failing pair, decoded for the patterns to examine. Of a huge tensor it holds the part around the worst error.
struct decoded_pair {
  decoded_pair(const tensor_view& whole_reference, const tensor_view& whole_run, circumstances known);

  circumstances context;
  /// The whole tensors, for tests that sample them.
  operands whole;
  /// The part that is held, and where it starts in the whole: `first` is the flat index of `origin`.
  tensor_view reference, run;
  dims shape, origin;
  std::int64_t first = 0, size = 0, columns = 1;
  /// The reference and the run. Elements that are masked, excluded or not finite are zero in both.
  std::vector<float> x, y;
  /// The inverse of each element's local scale.
  std::vector<float> weight;
  std::int64_t nonfinite_errors = 0;
  double noise = 0;
  /// The root mean square of `error_at`.
  double error = 0;

  bool is_cropped() const { return size != whole.size; }
  float error_at(std::int64_t flat) const { return std::clamp((y[flat] - x[flat]) * weight[flat], -1e9F, 1e9F); }
  /// The values as stored, with NaN and infinity.
  double reference_at(std::int64_t flat) const { return decode(part_.reference.type, part_.reference.code_at(flat)); }
  double run_at(std::int64_t flat) const { return decode(part_.run.type, part_.run.code_at(flat)); }
  const operands& part() const { return part_; }
  /// In the whole tensor.
  dims index_of(std::int64_t flat) const;

  /// Along each axis longer than one, and into rows if those span several such axes.
  std::vector<slicing> slicings() const;

  /// The root mean square of the scaled error that is left if `guess(flat)` stands in for the reference.
  template <class Guess>
  double misfit(const Guess& guess) const {
    double squares = 0;
    for (std::int64_t i = 0; i < size; ++i) {
      const double left = (y[i] - guess(i)) * weight[i];
      squares += left * left;
    }
    return std::sqrt(squares / static_cast<double>(size));
  }

  /// Whether a misfit is small enough to be noise, or negligible beside the error.
  bool is_noise(double left) const;
  /// Whether run element `i` is reference element `source(i)`, but for noise. It tests a sample. A negative source
  /// leaves the element out.
  bool is_moved(const std::function<std::int64_t(std::int64_t)>& source) const;

 private:
  operands part_;
};

/// Up to `count` flat indices below `size`, scattered so that they follow no axis. Always the same ones.
std::vector<std::int64_t> scattered(std::int64_t size, std::int64_t count);

}  // namespace kernelscope::diagnose
