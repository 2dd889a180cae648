#include "diff/layout/ranks.hpp"

#include "core/format.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// The copy that holds a shard for one of the groups of ranks.
const lazy_tensor& shard_of(const piece& tensor, const spread& how, std::size_t group, std::size_t shard) {
  const std::size_t ways = std::min(how.ways, tensor.copies.size());
  return tensor.copies[how.strided ? group * ways + shard : shard * (tensor.copies.size() / ways) + group];
}

/// Whether the length of the split axis depends only on the shard, and that of a grid's other axis only on the group.
bool shapes_allow(const piece& tensor, const spread& how) {
  for (std::size_t copy = 0; copy < tensor.copies.size(); ++copy) {
    const std::size_t group = copy / how.ways, shard = copy % how.ways;
    dims shape = tensor.copies[0].shape();
    shape[how.axis] = shard_of(tensor, how, 0, shard).shape()[how.axis];
    if (how.group_axis) shape[*how.group_axis] = shard_of(tensor, how, group, 0).shape()[*how.group_axis];
    if (shard_of(tensor, how, group, shard).shape() != shape) return false;
  }
  return true;
}

lazy_tensor join_without_padding(std::vector<lazy_tensor> shards, int axis, const spread& how) {
  const std::int64_t ways = std::ssize(shards);
  for (std::int64_t shard = 0; shard < ways && how.unpadded.contains(axis); ++shard) {
    const std::int64_t length = how.unpadded.at(axis), longest = ceil_div(length, ways);
    const std::int64_t chunk = std::clamp<std::int64_t>(length - shard * longest, 0, longest);
    shards[shard] = shards[shard].sliced(axis, 0, how.last_is_short ? chunk : ceil_div(length - shard, ways));
  }
  return lazy_tensor::joined(std::move(shards), axis);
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

std::vector<lazy_tensor> sections_of(const piece& tensor, const spread& how, std::size_t replica) {
  std::vector<lazy_tensor> parts;
  std::int64_t begin = 0;
  for (const std::int64_t length : how.sections) {
    const std::size_t stride = begin == 0 ? 1 : how.repeats;
    for (std::size_t copy = replica % stride; copy < tensor.copies.size(); copy += stride) {
      parts.push_back(tensor.copies[copy].sliced(how.axis, begin, begin + length));
    }
    begin += length;
  }
  return parts;
}

}  // namespace

std::vector<int> piece::ranks() const {
  std::vector<int> result(copies.size());
  for (std::size_t copy = 0; copy < copies.size(); ++copy) result[copy] = rank_of(copy);
  return result;
}

std::vector<spread> spreads_of(const piece& tensor) {
  const std::size_t count = tensor.copies.size();
  const dims& shape = tensor.copies[0].shape();
  if (count == 1) return {spread{}};
  std::vector<spread> spreads;
  if (tensor.has_equal_shapes()) spreads = {spread{}, spread{spread_kind::summed}};
  const auto add = [&](const spread& how) {
    if (shapes_allow(tensor, how)) spreads.push_back(how);
  };
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    add({spread_kind::split, axis, count});
    for (std::size_t ways = 2; ways < count; ++ways) {
      if (count % ways != 0) continue;
      for (const spread_kind kind : {spread_kind::split, spread_kind::summed}) {
        for (const bool strided : {false, true}) add({kind, axis, ways, strided});
      }
      for (int other = 0; other < shape.size(); ++other) {
        if (other != axis) add({spread_kind::split, axis, ways, true, {}, 1, other});
      }
    }
    const bool holds_channels = axis == shape.size() - 1 || (axis == 0 && shape.size() == 2);
    if (holds_channels && shape[axis] > 1 && tensor.has_equal_shapes())
      add_sectioned(axis, shape[axis], count, spreads);
  }
  return spreads;
}

std::vector<lazy_tensor> join_shards(const piece& tensor, const spread& how) {
  if (how.ways == 1) return tensor.copies;
  const std::size_t ways = std::min(how.ways, tensor.copies.size());
  std::vector<lazy_tensor> groups;
  for (std::size_t group = 0; group < tensor.copies.size() / ways * how.repeats; ++group) {
    std::vector<lazy_tensor> shards = sections_of(tensor, how, group);
    for (std::size_t shard = 0; shard < ways && how.sections.empty(); ++shard) {
      shards.push_back(shard_of(tensor, how, group, shard));
    }
    groups.push_back(join_without_padding(std::move(shards), how.axis, how));
  }
  return groups;
}

std::vector<lazy_tensor> assemble(const piece& tensor, const spread& how) {
  std::vector<lazy_tensor> groups = join_shards(tensor, how);
  if (how.kind == spread_kind::summed) return {lazy_tensor::summed(std::move(groups))};
  if (how.group_axis) return {join_without_padding(std::move(groups), *how.group_axis, how)};
  return groups;
}

std::string spread::describe(const piece& tensor) const {
  const std::size_t count = tensor.copies.size();
  if (is_incomplete(tensor)) return formatted("{} of {} shards along axis {}", count, ways, axis);
  if (count == 1) return {};
  if (kind == spread_kind::replicated) return formatted("replicated on {} ranks", count);
  if (ways == 1) return formatted("summed over {} ranks", count);
  std::string text = formatted("split {} ways along axis {}", ways, axis);
  if (ways == count) {
    text = formatted("split along axis {} over {} ranks", axis, count);
  } else if (group_axis) {
    text += formatted(" within {} ways along axis {}", count / ways, *group_axis);
  } else {
    text += formatted(", each shard {} {} ranks", kind == spread_kind::summed ? "summed over" : "on", count / ways);
  }
  if (!sections.empty()) text += ", each with sections of " + to_string(sections);
  return unpadded.empty() ? text : text + ", each shard's padding ignored";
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
