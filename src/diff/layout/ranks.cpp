#include "diff/layout/ranks.hpp"

#include <algorithm>

#include "core/format.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose::match {
namespace {

bool differ_only_along(const piece& tensor, int axis) {
  const dims& first = tensor.copies[0].shape();
  return std::ranges::all_of(tensor.copies, [&](const lazy_tensor& copy) {
    dims shape = copy.shape();
    shape[axis] = first[axis];
    return shape == first;
  });
}

bool is_grid(const piece& tensor, int axis, std::size_t ways, int group_axis) {
  for (std::size_t copy = 0; copy < tensor.copies.size(); ++copy) {
    dims shape = tensor.copies[copy % ways].shape();
    shape[group_axis] = tensor.copies[copy - copy % ways].shape()[group_axis];
    if (tensor.copies[copy].shape() != shape) return false;
    shape = tensor.copies[copy - copy % ways].shape();
    shape[axis] = tensor.copies[copy % ways].shape()[axis];
    if (tensor.copies[copy].shape() != shape) return false;
  }
  return true;
}

lazy_tensor without_padding(const lazy_tensor& shard, const spread& how, std::size_t number) {
  if (!how.unpadded) return shard;
  const auto ways = static_cast<std::int64_t>(how.ways), before = static_cast<std::int64_t>(number);
  const std::int64_t longest = ceil_div(*how.unpadded, ways);
  return shard.sliced(how.axis, 0,
                      how.last_is_short ? std::clamp<std::int64_t>(*how.unpadded - before * longest, 0, longest)
                                        : ceil_div(*how.unpadded - before, ways));
}

/// Gate and up, or Q with K and V that have a whole fraction of its heads.
void add_sectioned(int axis, std::int64_t length, std::size_t ranks, std::vector<spread>& spreads) {
  constexpr std::int64_t most_query_heads_per_key = 16;
  if (length % 2 == 0) spreads.push_back({spread_kind::split, axis, ranks, false, {length / 2, length / 2}});
  for (std::int64_t ratio = 1; ratio <= most_query_heads_per_key; ++ratio) {
    const std::int64_t key = length / (ratio + 2);
    for (std::size_t repeats = 1; repeats <= ranks && length % (ratio + 2) == 0; repeats *= 2) {
      if (ranks % repeats != 0) break;
      spreads.push_back({spread_kind::split, axis, ranks, false, {ratio * key, key, key}, repeats});
    }
  }
}

lazy_tensor assemble_sections(const piece& tensor, const spread& how, std::size_t replica) {
  std::vector<lazy_tensor> parts;
  std::int64_t begin = 0;
  for (const std::int64_t length : how.sections) {
    const std::size_t stride = begin == 0 ? 1 : how.repeats;
    for (std::size_t copy = replica % stride; copy < tensor.copies.size(); copy += stride) {
      parts.push_back(tensor.copies[copy].sliced(how.axis, begin, begin + length));
    }
    begin += length;
  }
  return lazy_tensor::joined(std::move(parts), how.axis);
}

}  // namespace

bool piece::has_equal_shapes() const {
  return std::ranges::all_of(copies, [&](const lazy_tensor& copy) { return copy.shape() == copies[0].shape(); });
}

std::vector<int> piece::ranks() const {
  std::vector<int> result(copies.size());
  for (std::size_t copy = 0; copy < copies.size(); ++copy) result[copy] = rank_of(copy);
  return result;
}

std::vector<spread> spreads_of(const piece& tensor) {
  const std::size_t count = tensor.copies.size();
  if (count == 1) return {spread{}};
  const bool equal = tensor.has_equal_shapes();
  std::vector<spread> spreads;
  if (equal) spreads = {spread{}, spread{spread_kind::summed}};
  for (int axis = tensor.copies[0].shape().size() - 1; axis >= 0; --axis) {
    if (!differ_only_along(tensor, axis)) continue;
    spreads.push_back({spread_kind::split, axis, count});
    for (std::size_t ways = 2; equal && ways < count; ++ways) {
      if (count % ways != 0) continue;
      spreads.push_back({spread_kind::split, axis, ways, false});
      spreads.push_back({spread_kind::split, axis, ways, true});
    }
    const dims& shape = tensor.copies[0].shape();
    const bool holds_channels = axis == shape.size() - 1 || (axis == 0 && shape.size() == 2);
    if (equal && holds_channels && shape[axis] > 1) add_sectioned(axis, shape[axis], count, spreads);
  }
  return spreads;
}

std::vector<spread> grids_of(const piece& tensor) {
  const std::size_t count = tensor.copies.size();
  const int axes = tensor.copies[0].shape().size();
  std::vector<spread> grids;
  if (std::ranges::any_of(tensor.copies, [&](const auto& copy) { return copy.shape().size() != axes; })) return grids;
  for (std::size_t ways = 2; ways < count; ++ways) {
    for (int axis = axes - 1; axis >= 0 && count % ways == 0; --axis) {
      for (int group_axis = 0; group_axis < axes; ++group_axis) {
        if (group_axis == axis || !is_grid(tensor, axis, ways, group_axis)) continue;
        grids.push_back(
            {.kind = spread_kind::split, .axis = axis, .ways = ways, .strided = true, .group_axis = group_axis});
      }
    }
  }
  return grids;
}

dims assembled_shape(const piece& tensor, const spread& how) {
  dims shape = tensor.copies[0].shape();
  if (how.kind != spread_kind::split) return shape;
  if (!how.sections.empty()) {
    const auto ways = static_cast<std::int64_t>(how.ways);
    const std::int64_t first = how.sections[0];
    shape[how.axis] = first * ways + (shape[how.axis] - first) * ways / static_cast<std::int64_t>(how.repeats);
    return shape;
  }
  shape[how.axis] = 0;
  for (std::size_t shard = 0; shard < how.ways; ++shard) shape[how.axis] += tensor.copies[shard].shape()[how.axis];
  shape[how.axis] = how.unpadded.value_or(shape[how.axis]);
  for (std::size_t first = how.ways; how.group_axis && first < tensor.copies.size(); first += how.ways) {
    shape[*how.group_axis] += tensor.copies[first].shape()[*how.group_axis];
  }
  return shape;
}

std::vector<lazy_tensor> assemble(const piece& tensor, const spread& how) {
  if (how.kind == spread_kind::replicated) return tensor.copies;
  if (how.kind == spread_kind::summed) return {lazy_tensor::summed(tensor.copies)};
  const std::size_t ways = std::min(how.ways, tensor.copies.size());
  const std::size_t replica_count = tensor.copies.size() / ways * how.repeats;
  std::vector<lazy_tensor> replicas;
  for (std::size_t replica = 0; replica < replica_count; ++replica) {
    if (!how.sections.empty()) {
      replicas.push_back(assemble_sections(tensor, how, replica));
      continue;
    }
    std::vector<lazy_tensor> shards;
    shards.reserve(ways);
    for (std::size_t shard = 0; shard < ways; ++shard) {
      const std::size_t copy = how.strided ? replica * ways + shard : shard * replica_count + replica;
      shards.push_back(without_padding(tensor.copies[copy], how, shard));
    }
    replicas.push_back(lazy_tensor::joined(std::move(shards), how.axis));
  }
  if (how.group_axis) return {lazy_tensor::joined(std::move(replicas), *how.group_axis)};
  return replicas;
}

std::string spread::describe(const piece& tensor) const {
  const std::size_t count = tensor.copies.size();
  if (is_incomplete(tensor)) return formatted("{} of {} shards along axis {}", count, ways, axis);
  if (count == 1) return {};
  if (kind == spread_kind::replicated) return formatted("replicated on {} ranks", count);
  if (kind == spread_kind::summed) return formatted("summed over {} ranks", count);
  if (!sections.empty()) {
    return formatted("split along axis {} over {} ranks, each with sections of {}", axis, count, to_string(sections));
  }
  if (group_axis) {
    return formatted("split {} ways along axis {}, and within those {} ways along axis {}", count / ways, *group_axis,
                     ways, axis);
  }
  const std::string padding = unpadded ? ", each shard's padding ignored" : "";
  if (ways == count) return formatted("split along axis {} over {} ranks{}", axis, count, padding);
  return formatted("split {} ways along axis {}, each shard on {} ranks{}", ways, axis, count / ways, padding);
}

std::string ranks_text(const std::vector<int>& sorted) {
  std::string text = sorted.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0; first < sorted.size();) {
    std::size_t last = first;
    while (last + 1 < sorted.size() && sorted[last + 1] == sorted[last] + 1) ++last;
    text += formatted("{}{}", first > 0 ? ", " : "", sorted[first]);
    if (last > first) text += formatted("-{}", sorted[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace kernelscope::diagnose::match
