#pragma once

#include "diff/layout/lazy_tensor.hpp"
#include "diff/measure/quantile.hpp"
#include "kernelscope/compare.hpp"

namespace kernelscope::diagnose::match {

/// Unrelated values are about 0.7 apart, and a deep fp8 model drifts up to about 0.3.
inline constexpr double related_distance = 0.42;
/// Closer than two different tensors of a model tend to be, neighbours in the residual stream aside.
inline constexpr double close_distance = 0.12;
/// What storing in 8 bits gives. No other partner or layout can do usefully better.
inline constexpr double settled_distance = 0.03;

/// How alike two tensors look in a sample. It chooses partners and layouts, and never decides the verdict.
struct sampled_distance {
  /// A weighted mean of |a - b| / (|a - m| + |b - m|), where m is the median. It lies in [0, 1] whatever the scale, and
  /// a few wild or non-finite elements barely move it, so most faulty tensors still look like their reference.
  double distance = 1;
  /// False when agreement could be chance, as with constants, flags and a handful of elements.
  bool telling = false;

  bool agrees() const { return distance < related_distance; }
  bool is_settled() const { return telling && distance < settled_distance; }
  /// By more than two samples of one pair differ: 30%, and a little for bf16's rounding.
  bool clearly_beats(const sampled_distance& other) const {
    return agrees() && distance + 0.005 < 0.7 * other.distance;
  }
};

struct sample {
  std::int64_t flat = 0;
  double first = 0, second = 0;
};

/// The flat index of sample number `index`. Positions are spread over every row and column.
std::int64_t sample_position(std::int64_t index, std::int64_t size);

/// Up to `count` elements of two tensors of one size.
std::vector<sample> take_samples(const lazy_tensor& first, const lazy_tensor& second, std::int64_t count,
                                 open_tensors& files);

sampled_distance measure(const std::vector<sample>& samples);

/// Gives up early on tensors that are plainly unrelated, and looks further in sparse ones.
sampled_distance measure(const lazy_tensor& first, const lazy_tensor& second, open_tensors& files);

inline comparison compare_exactly(const loaded_tensor& a, const loaded_tensor& b) {
  return compare(a.view.on(device::host()), b.view.on(device::host()), tolerance::exact());
}

inline double median(std::vector<double>& values) { return quantile(values, 0.5); }

}  // namespace kernelscope::diagnose::match
