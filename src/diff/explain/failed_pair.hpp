#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <string>

#include "diff/measure/local_scale.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

using indices = std::vector<std::int64_t>;

/// One way to cut a tensor into slices: along an axis, or into its rows.
struct slicing {
  /// `no_axis` for rows that span several axes.
  int axis = 0;
  std::int64_t length = 1, inner = 1;

  static constexpr int no_axis = -1;
  std::int64_t slice_of(std::int64_t flat) const { return flat / inner % length; }
};

/// A part of a tensor: the elements of a flat range that lie in a chosen slice of every side. By default, all of it.
struct box {
  struct side {
    slicing cut;
    std::vector<bool> chosen;
  };
  std::vector<side> sides;
  std::int64_t first = 0, end = INT64_MAX;

  bool holds(std::int64_t flat) const {
    const auto is_chosen = [&](const side& each) { return each.chosen[each.cut.slice_of(flat)]; };
    return flat >= first && flat < end && std::ranges::all_of(sides, is_chosen);
  }

  /// Adds a side, in place of any along the same axis. A side that lacks no slice is dropped.
  void set(side limit) {
    std::erase_if(sides, [&](const side& each) { return each.cut.axis == limit.cut.axis; });
    if (std::ranges::count(limit.chosen, false) > 0) sides.push_back(std::move(limit));
    std::ranges::sort(sides, {}, [](const side& each) { return -each.cut.inner; });
  }
};

/// One place in both tensors. If it is not ordinary, its values and its weight are zero.
struct element {
  std::int64_t flat = 0;
  /// The run less the reference, times the weight.
  double error = 0;
  /// The reference and the run, times `operands::prescale`; the inverse of the local scale; and the row's scale.
  float x = 0, y = 0, weight = 0, row_scale = 1;
  element_kind kind = element_kind::ordinary;

  bool is_ordinary() const { return kind == element_kind::ordinary; }
};

inline double value_at(const layout& values, std::int64_t flat) { return decode(values.type, values.code_at(flat)); }
inline double largest_value(dtype type) { return decode(type, encode(type, 1e308, overflow::saturate)); }
inline double squared(double value) { return value * value; }
inline double root_mean(double squares, double count) { return std::sqrt(squares / std::max(count, 1.0)); }

/// Sums over some elements, from which follow their error, and the gain and the offset that fit them best. Each is of
/// a product of two of the weighted reference (x), the weighted run (y), the error (e) and the weight (w).
struct moments {
  double count = 0, ee = 0, xe = 0, xx = 0, yy = 0, we = 0, ww = 0;

  static moments of(const element& each) {
    const double w = each.weight, x = each.x * w, y = each.y * w, e = each.error;
    return {1, e * e, x * e, x * x, y * y, w * e, w * w};
  }
  void operator+=(const moments& b) {
    *this = {count + b.count, ee + b.ee, xe + b.xe, xx + b.xx, yy + b.yy, we + b.we, ww + b.ww};
  }
  double level() const { return root_mean(ee, count); }
  double gain() const { return xx > 0 ? 1 + xe / xx : 1; }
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

/// Two host tensors that differ, and what one pass over them found. Their values stay where they are: a pattern tests
/// its hypothesis on the sums and the samples, and confirms it with a pass of its own (sweep.hpp).
struct failed_pair {
  failed_pair(const tensor_view& reference_view, const tensor_view& run_view, circumstances known);

  tensor_view reference, run;
  operands values;
  local_scale scale;
  std::vector<earlier_tensor> earlier;
  dims shape;
  /// `width` is the length of the last axis that is longer than one.
  std::int64_t size = 0, width = 1, nonfinite_errors = 0;
  double noise = 0;
  /// Along each axis longer than one, and into rows if those span several such axes.
  std::vector<slicing> cuts;
  /// Of the ordinary elements: all of them, and those of each slice of each of `cuts`.
  moments all;
  std::vector<std::vector<moments>> slices;
  float run_lowest = 0, run_highest = 0;
  std::vector<float> row_scales;
  heat_map map;
  /// The elements of the heat map's worst cells, the worst first; scattered elements; and a few of both.
  std::vector<element> worst, sample, probes;

  double error() const { return all.level(); }
  /// Whether what a pattern leaves is small enough to be noise, or is negligible beside the error.
  bool is_noise(double left) const { return left < std::max(3 * noise, 0.08 * std::min(error(), 1.0)); }
  /// An error above this is no accident of rounding.
  double clearly_wrong() const { return 8 * noise; }

  element at(std::int64_t flat) const;
  /// The values as stored, with NaN and infinity.
  double reference_at(std::int64_t flat) const { return value_at(values.reference, flat); }
  double run_at(std::int64_t flat) const { return value_at(values.run, flat); }

  /// Makes an ordinary element. `difference` may be more exact than that of the two floats.
  element weigh(std::int64_t flat, std::int64_t column, float row_scale, float x, float y, double difference) const {
    const float inverse = 1 / row_scale, own = x * inverse;
    const float weight = inverse / std::sqrt(own * own + scale.squared_columns()[column]);
    return {flat, difference * weight, x, y, weight, row_scale};
  }
};

/// The view itself if it is on the host, and otherwise a copy.
loaded_tensor on_host(const tensor_view& tensor, stream on);

/// The first pattern that fits, with all the evidence.
explanation explain(const failed_pair& pair);

/// Up to `count` flat indices below `size`, scattered so that they follow no axis. Always the same ones.
std::vector<std::int64_t> scattered(std::int64_t size, std::int64_t count);

}  // namespace kernelscope::diagnose
