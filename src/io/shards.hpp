#pragma once

#include <optional>

#include "kernelscope/load.hpp"

// A file may hold only one process's part of a distributed tensor. Its reader marks such a shard, and `load` joins the
// shards once it has seen all files.

namespace kernelscope::io {

/// As PyTorch counts: a complex number is one element, and so is a pair of fp4 values.
struct shard_place {
  /// Absent if the file does not say.
  std::optional<dims> whole;
  /// The index of the shard's first element. Absent unless the shard is one box of the whole, at a known place.
  std::optional<dims> start;
  /// Whether it is one term of a sum, or of another reduction, over processes.
  bool unreduced = false;
};

void mark_shard(stored_tensor& tensor, const shard_place& place);

/// Puts the whole tensor in the place of shards that tile it. Each rank that had a shard gets it, unless the set holds
/// nothing else, which then has no ranks. Shards that remain get a warning, and make the set incomplete.
void join_shards(tensor_set& set);

/// `wholes`, with each tensor cut down to the one shard of it that `other` holds under its name. Absent if there is no
/// such tensor.
std::optional<tensor_set> cut_to_shards(const tensor_set& wholes, const tensor_set& other);

}  // namespace kernelscope::io
