#pragma once

#include "diff/align/tokens/trace_points.hpp"
#include "diff/match/matching.hpp"

namespace kernelscope::diagnose::match {

using both_rows = std::array<token_rows, 2>;

/// One tensor for each trace point of each side, as if both had run one pass over the same few tokens.
class token_sample {
 public:
  token_sample(const both_rows& sides, const std::vector<std::optional<std::size_t>>& twins);

  const tensor_set& set(std::size_t which) const { return sets_[which]; }
  std::size_t point_of(std::size_t which, const entry& sampled) const;
  /// Leaves the tensors only the tokens that all of them have.
  void narrow(tensor_group& group) const;

 private:
  void add_point(std::size_t which, const token_rows& side, std::size_t point, const std::vector<bool>& chosen);

  std::array<tensor_set, 2> sets_;
  /// For each of a set's tensors.
  std::array<indices, 2> points_;
  /// For each point, the sorted keys of its rows. Empty if it is as it was recorded.
  std::array<std::vector<indices>, 2> keys_;
};

}  // namespace kernelscope::diagnose::match
