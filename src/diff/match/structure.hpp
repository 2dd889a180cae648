#pragma once

#include "diff/graph/side_graph.hpp"
#include "diff/match/matching.hpp"

namespace kernelscope::diagnose::match {

/// How a tensor derives from those that are linked so far. Two engines agree on it, however finely each is traced.
struct derivation {
  /// The nearest links that it was computed from, sorted. Ids, positions and masks are left out, as each engine leads
  /// them its own way.
  indices links;
  /// How many weights went in since.
  std::size_t weights = 0;
  /// The entries on the way.
  indices through;
};

/// The edges of both sides, between the entries of a matching.
class structure {
 public:
  /// The matching must outlive it, and may gain or lose links meanwhile.
  explicit structure(const matching& state);

  bool is_known() const { return graphs_[reference_side].has_edges() && graphs_[run_side].has_edges(); }
  std::size_t weights_of(std::size_t which, std::size_t index) const;
  /// Nothing if an edge on the way is not known.
  std::optional<derivation> derive(std::size_t which, std::size_t index) const;
  /// The free entries that a link reaches through free entries alone.
  indices reached_from(std::size_t which, std::size_t link_index) const;
  /// Whether a link's tensors are known to have no source in common.
  bool contradicts(const link& joined) const;

 private:
  /// The link of the entry, or of one that holds the same values.
  std::optional<std::size_t> link_among_equals(std::size_t which, std::size_t index) const;

  const matching& state_;
  std::array<side_graph, 2> graphs_;
  /// For each entry. Inputs are unset where the trace does not say; equals are listed at their original.
  std::array<std::vector<std::optional<indices>>, 2> inputs_;
  std::array<std::vector<indices>, 2> readers_, equals_;
};

}  // namespace kernelscope::diagnose::match
