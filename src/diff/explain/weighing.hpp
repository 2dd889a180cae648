#pragma once

#include <vector>

#include "backend/sweep/element.hpp"
#include "diff/measure/rows.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope::diagnose {

/// The fills, the prescale and the local scale of two tensors, found from samples as `diff` finds them.
class weighing {
 public:
  /// Both are `ready_to_read`, in one place. Only tensors on the host can have excluded elements.
  weighing(const tensor_view& reference, const tensor_view& run, exclusion excluded, stream on);
  weighing(const weighing&) = delete;
  weighing& operator=(const weighing&) = delete;

  const sweep::weighed_pair& pair() const { return pair_; }
  const exclusion& excluded() const { return excluded_; }
  /// The magnitude of a typical row, after the prescale.
  float typical() const { return typical_; }

 private:
  sweep::weighed_pair pair_;
  float typical_ = 0;
  std::vector<float> squared_columns_;
  exclusion excluded_;
  std::vector<std::uint8_t> excluded_units_;
};

}  // namespace kernelscope::diagnose
