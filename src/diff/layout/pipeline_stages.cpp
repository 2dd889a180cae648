#include "diff/layout/pipeline_stages.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <span>

#include "core/format.hpp"
#include "diff/graph/side_graph.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose {
namespace {

using point_names = std::set<std::string_view>;
using first_passages = std::span<const stored_tensor* const>;

/// Ranks that have the same trace points.
struct rank_group {
  std::vector<int> ranks;
  point_names names;
  /// The first tensor of each point, in order.
  std::vector<const stored_tensor*> points;
};

/// A stage's points, cut before the first and after the last that no other stage has.
struct stage_parts {
  first_passages before, own, after;
};

std::vector<rank_group> group_ranks(const tensor_set& set) {
  std::map<int, rank_group> by_rank;
  for (const stored_tensor& tensor : set.tensors) {
    if (!tensor.rank || !tensor.attributes.contains(io::trace_key::op)) continue;
    rank_group& own = by_rank[*tensor.rank];
    if (own.names.insert(io::traced_name(tensor.name)).second) own.points.push_back(&tensor);
  }
  std::vector<rank_group> groups;
  for (auto& [rank, own] : by_rank) {
    const auto same = std::ranges::find(groups, own.names, &rank_group::names);
    rank_group& group = same != groups.end() ? *same : groups.emplace_back(std::move(own));
    group.ranks.push_back(rank);
  }
  return groups;
}

/// Nothing if it has no points of its own, or if they feed a shared one in their midst, as a rank's own experts do.
std::optional<stage_parts> parts_of(const rank_group& group, const std::vector<rank_group>& groups) {
  const auto is_own_name = [&](std::string_view name) {
    const auto has_it = [&](const rank_group& each) { return each.names.contains(io::traced_name(name)); };
    return std::ranges::count_if(groups, has_it) == 1;
  };
  const auto is_own = [&](const stored_tensor* point) { return is_own_name(point->name); };
  const auto joins_ranks = [&](const stored_tensor* point) {
    return !is_own(point) && std::ranges::any_of(list_attribute(*point, io::trace_key::inputs), is_own_name);
  };
  const auto begin = std::ranges::find_if(group.points, is_own);
  const auto end = std::find_if(group.points.rbegin(), group.points.rend(), is_own).base();
  if (begin >= end || std::any_of(begin, end, joins_ranks)) return std::nullopt;
  return stage_parts{{group.points.begin(), begin}, {begin, end}, {end, group.points.end()}};
}

bool is_model_input(const stored_tensor* point) { return point->attributes.at(io::trace_key::op) == io::input_op; }

/// Whether its work begins with values from outside.
bool receives(const stage_parts& stage) {
  const std::vector<std::string> inputs = list_attribute(*stage.own.front(), io::trace_key::inputs);
  return std::ranges::none_of(stage.before, [&](const stored_tensor* point) {
    return !is_model_input(point) && std::ranges::count(inputs, point->name) > 0;
  });
}

/// Whether it only hands its result on, through the modules that enclose its own.
bool sends(const stage_parts& stage) {
  return std::ranges::all_of(stage.after, [](const stored_tensor* point) {
    return point->attributes.contains(io::trace_key::inputs) && !point->attributes.contains(io::trace_key::weights);
  });
}

/// Tokens and positions are the same for every stage.
point_names ends_of(const stage_parts& stage, bool is_first, bool is_last) {
  point_names ends;
  for (const stored_tensor* point : stage.before) {
    if (!is_first && is_model_input(point) && is_floating(point->type)) ends.insert(io::traced_name(point->name));
  }
  for (const stored_tensor* point : stage.after) {
    if (!is_last) ends.insert(io::traced_name(point->name));
  }
  return ends;
}

}  // namespace

std::optional<tensor_set> with_stage_ends_renamed(const tensor_set& set) {
  if (set.tensors.empty() || set.tensors.front().rank == set.tensors.back().rank) return std::nullopt;
  const std::vector<rank_group> groups = group_ranks(set);
  if (groups.size() < 2) return std::nullopt;
  std::vector<point_names> ends;
  std::map<int, std::size_t> stage_of_rank;
  for (const rank_group& group : groups) {
    const bool is_first = &group == &groups.front(), is_last = &group == &groups.back();
    const std::optional<stage_parts> stage = parts_of(group, groups);
    if (!stage || !(is_first || receives(*stage)) || !(is_last || sends(*stage))) return std::nullopt;
    for (const int rank : group.ranks) stage_of_rank[rank] = ends.size();
    ends.push_back(ends_of(*stage, is_first, is_last));
  }

  tensor_set renamed = set;
  for (stored_tensor& tensor : renamed.tensors) {
    const auto stage = stage_of_rank.find(tensor.rank.value_or(-1));
    if (stage == stage_of_rank.end() || !ends[stage->second].contains(io::traced_name(tensor.name))) continue;
    tensor.name = formatted("stage{}:{}", stage->second, tensor.name);
  }
  return renamed;
}

}  // namespace kernelscope::diagnose
