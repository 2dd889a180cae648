#pragma once

#include "diff/align/stages.hpp"

namespace kernelscope::diagnose::match {

struct replica_audit {
  /// The one furthest from the reference, which is the one to judge.
  std::size_t worst = 0;
  bool identical = true;
  std::optional<structural_fault> fault;
};

/// Compares every element of every replica. Replicas may differ by rounding, as after an all-reduce in another order.
replica_audit audit_replicas(const unit& one, const chosen_arrangement& settled, const arranged& tensors, bool exact);

/// Ranks that hold another rank's shard.
std::optional<structural_fault> find_same_shard(const unit& one, const lazy_tensor& reference, const lazy_tensor& run,
                                                open_tensors& files);

/// For replicas that are identical.
std::optional<structural_fault> find_reduced_twice(const unit& one, const chosen_arrangement& settled,
                                                   const arranged& tensors, open_tensors& files);

/// The ranks whose shards or partial sums the tensor lacks.
std::vector<int> missing_ranks(const unit& one, const arrangement& how, const arranged& tensors, open_tensors& files);

structural_fault missing_rank_fault(const std::vector<int>& ranks, const std::string& what);

/// The ranks whose shards meet the box [begin, end), in order. If some of those shards are much further from the
/// reference than the others, only their ranks.
std::vector<int> shards_at_fault(const lazy_tensor& reference, const lazy_tensor& run, const dims& begin,
                                 const dims& end);

/// The rank whose partial sum explains the error in the box, if just one does: its values there are not finite, or
/// all zero, or the error follows them.
std::vector<int> summand_at_fault(const lazy_tensor& reference, const std::vector<lazy_tensor>& terms,
                                  const dims& begin, const dims& end);

}  // namespace kernelscope::diagnose::match
