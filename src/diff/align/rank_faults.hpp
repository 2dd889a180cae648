#pragma once

#include <optional>

#include "diff/align/choose_arrangements.hpp"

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

}  // namespace kernelscope::diagnose::match
