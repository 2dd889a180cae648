#pragma once

// What the Python package needs to replay with the run's weights. It is in `detail`, and may change in any release.

#include <cstdint>
#include <memory>

#include "kernelscope/diff.hpp"

namespace kernelscope::detail {

/// A run's weights, compared with the reference's. Their values can be had only from here, after the comparison.
class compared_weights {
 public:
  /// Throws if no weights pair up.
  compared_weights(const tensor_set& reference, const tensor_set& run, const diff_options& options);
  ~compared_weights();
  compared_weights(const compared_weights&) = delete;
  compared_weights& operator=(const compared_weights&) = delete;

  const diff_report& report() const;
  /// Whether the tensor at this position of the report was judged, and lines up with one weight of the reference.
  bool has_values(std::int64_t position) const;
  /// Writes the run's values, in the reference's layout, into that part of `weight` which they stand for.
  void read(std::int64_t position, const tensor_view& weight) const;

 private:
  struct state;
  std::unique_ptr<state> state_;
};

}  // namespace kernelscope::detail
