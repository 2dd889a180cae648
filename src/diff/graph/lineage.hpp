#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "diff/align/pairing.hpp"
#include "diff/graph/side_graph.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// What lies between a pair and the compared tensors that it was computed from, on one side.
struct ancestry {
  /// The positions of those pairs. Unset if an edge on the way is not known.
  std::optional<std::vector<std::int64_t>> inputs;
  /// The pair's own tensor, then those on the way that have no partner, nearest first.
  std::vector<std::size_t> tensors;
};

/// The edges of one side, as edges between pairs.
class lineage {
 public:
  /// `stored` is the member of a pair that lies in the set. The set must outlive the lineage.
  lineage(const tensor_set& set, const std::vector<tensor_pair>& pairs, const stored_tensor* tensor_pair::* stored);

  bool has_edges() const { return graph_.has_edges(); }
  /// The pair's own tensor, without its inputs.
  diff_node node_of(std::int64_t position) const { return node_at(place_of_pair_[position]); }
  std::vector<std::string> input_names(std::int64_t position) const;
  ancestry ancestry_of(std::int64_t position) const;
  /// Each as "NAME=FORMAT".
  std::vector<std::string> weights_in(const ancestry& found) const;
  /// The ancestry as a report draws it. Empty if the pair's own inputs are not known.
  std::vector<diff_node> path_to(std::int64_t position) const;

 private:
  diff_node node_at(std::size_t place) const;
  /// The latest pairs before `position` that hold the tensor.
  std::span<const std::int64_t> pairs_holding(std::size_t place, std::int64_t position) const;

  side_graph graph_;
  std::vector<std::size_t> place_of_pair_;
  std::vector<std::vector<std::int64_t>> pairs_of_place_;
};

/// The inputs that either side knows of.
std::optional<std::vector<std::int64_t>> joint_inputs(const ancestry& reference, const ancestry& run);

}  // namespace kernelscope::diagnose
