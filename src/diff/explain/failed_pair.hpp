#pragma once

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "backend/sweep/parts.hpp"
#include "backend/sweep/sums.hpp"
#include "diff/explain/scattered.hpp"
#include "diff/explain/weighing.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::sweep {
class sweeper;
}  // namespace kernelscope::sweep

namespace kernelscope::diagnose {

using sweep::box;
using sweep::moments;
using sweep::root_mean;
using sweep::slicing;
using element = sweep::picked_element;

inline double largest_value(dtype type) { return decode(type, encode(type, 1e308, overflow::saturate)); }
inline double squared(double value) { return value * value; }

struct earlier_tensor {
  std::string name;
  /// The run's values, on the host.
  std::function<loaded_tensor()> read;
};

/// What the run so far says of a tensor. Only tensors on the host can have excluded elements, or earlier tensors.
struct circumstances {
  /// The scaled error that rounding would explain. Zero if only the dtypes are known.
  double noise = 0;
  exclusion excluded;
  /// Tensors of the same size, the latest first.
  std::vector<earlier_tensor> earlier;
  stream on;
};

/// Two tensors that differ, and what one sweep over them found. Their values stay where they are: a pattern tests its
/// hypothesis on the sums and the samples, and confirms it with a sweep of its own (sweep.hpp).
struct failed_pair {
  /// Tensors that are small, or that are not on one device, are copied to the host.
  failed_pair(const tensor_view& reference_view, const tensor_view& run_view, circumstances known);
  ~failed_pair();
  failed_pair(const failed_pair&) = delete;
  failed_pair& operator=(const failed_pair&) = delete;

  stream on;
  loaded_tensor reference, run;
  weighing scale;
  std::unique_ptr<sweep::sweeper> sweeper;
  std::vector<earlier_tensor> earlier;
  dims shape;
  /// `width` is the length of the last axis that is longer than one.
  std::int64_t size = 0, width = 1;
  double noise = 0;
  /// Along each axis longer than one, and into rows if those span several such axes.
  std::vector<slicing> cuts;
  /// Of the ordinary elements: all of them, and those of each slice of each of `cuts`.
  sweep::tally<moments> sums;
  sweep::value_sums values;
  heat_map map;
  /// The elements of the heat map's worst cells, the worst first; scattered elements; and a few of both.
  std::vector<element> worst, sample, probes;

  dtype run_type() const { return run.view.type(); }
  /// The factor that an element's values have over the stored ones.
  double prescale() const { return scale.pair().prescale; }
  bool has_broken() const { return worst.front().is == sweep::role::broken; }

  double error() const { return sums.all.level(); }
  /// Whether what a pattern leaves is small enough to be noise, or is negligible beside the error.
  bool is_noise(double left) const { return left < std::max(3 * noise, 0.08 * std::min(error(), 1.0)); }
  /// An error above this is no accident of rounding.
  double clearly_wrong() const { return 8 * noise; }

  /// A close fit is a small difference of large sums. Where the first sweep's digits are too few, this takes another.
  const sweep::tally<moments>& sums_for_fits() const;

  /// On a device each call is a round trip, so ask for many at once.
  std::vector<element> at(const indices& flats) const;
  element at(std::int64_t flat) const { return at(indices(1, flat)).front(); }

  /// The values as stored, with NaN and infinity.
  double reference_of(const element& each) const { return sweep::value_of(reference.view.type(), each.reference_code); }
  double run_of(const element& each) const { return sweep::value_of(run_type(), each.run_code); }

 private:
  mutable bool may_need_digits_ = false;
  mutable std::optional<sweep::tally<moments>> exact_sums_;
};

/// The view itself if it is on the host, and otherwise a copy.
loaded_tensor on_host(const tensor_view& tensor, stream on);

/// The first pattern that fits, with all the evidence.
explanation explain(const failed_pair& pair);

}  // namespace kernelscope::diagnose
