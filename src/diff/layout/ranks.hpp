#pragma once

#include <algorithm>

#include "diff/layout/lazy_tensor.hpp"
#include "diff/layout/tensor_index.hpp"

namespace kernelscope::diagnose::match {

/// An entry, or the same window of each of its copies.
struct piece {
  const tensor_index* side = nullptr;
  const entry* source = nullptr;
  std::vector<lazy_tensor> copies;
  /// Where `copies` begin among the entry's.
  std::size_t first_copy = 0;

  const stored_tensor& stored(std::size_t copy = 0) const { return *source->copies[first_copy + copy]; }
  int rank_of(std::size_t copy) const { return stored(copy).rank.value_or(0); }
  std::size_t position() const { return static_cast<std::size_t>(source - side->entries.data()); }
  std::vector<int> ranks() const;
  bool has_equal_shapes() const {
    return std::ranges::count(copies, copies[0].shape(), &lazy_tensor::shape) == std::ssize(copies);
  }
};

enum class spread_kind : std::uint8_t { replicated, summed, split };

/// How a tensor lies over ranks. A tensor on one rank counts as replicated.
struct spread {
  spread_kind kind = spread_kind::replicated;
  int axis = 0;
  /// The number of distinct shards. With fewer than there are copies, several ranks hold each, as with the KV heads of
  /// grouped-query attention. With more, some are missing. Partial sums may be split too.
  std::size_t ways = 1;
  /// Whether ranks that hold one shard lie `ways` apart, as data-parallel groups do, or side by side.
  bool strided = false;
  /// For a fused tensor whose parts are split one by one, as Q, K and V are: the length of each part on a rank.
  dims sections;
  /// How many neighbouring ranks hold the same shard of each section after the first.
  std::size_t repeats = 1;
  /// For a grid of shards: the groups of `ways` neighbouring ranks are not replicas, but shards along this axis.
  std::optional<int> group_axis;
  /// For shards that are each padded: for each such axis, the length of the whole without padding.
  std::map<int, std::int64_t> unpadded;
  /// Whether those shards are cut as by `torch.chunk`. Otherwise their lengths differ by one at most.
  bool last_is_short = false;

  bool is_incomplete(const piece& tensor) const { return ways > tensor.copies.size(); }
  /// Empty for a tensor on one rank.
  std::string describe(const piece& tensor) const;
};

/// The spreads that the copies' shapes allow, without missing shards or padding.
std::vector<spread> spreads_of(const piece& tensor);

/// The shards joined, once for each group of ranks that holds a replica, a partial sum or a row of a grid.
std::vector<lazy_tensor> join_shards(const piece& tensor, const spread& how);

/// The tensor put together, once for each replica. An incomplete split gives the shards that are there.
std::vector<lazy_tensor> assemble(const piece& tensor, const spread& how);

/// "rank 3", "ranks 0-3, 6".
std::string ranks_text(const std::vector<int>& sorted);

}  // namespace kernelscope::diagnose::match
