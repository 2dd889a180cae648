#include "diff/graph/lineage.hpp"

#include <algorithm>

#include "diff/graph/walk.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose {
namespace {

/// A fused tensor is in as many pairs as it has parts, and Q, K and V are three. One pass is in a pair for each step.
constexpr std::ptrdiff_t most_parts = 3;

std::string op_of(const stored_tensor& tensor) {
  const auto found = tensor.attributes.find(io::trace_key::op);
  return found == tensor.attributes.end() ? "" : found->second;
}

}  // namespace

lineage::lineage(const tensor_set& set, const std::vector<tensor_pair>& pairs,
                 const stored_tensor* tensor_pair::* stored)
    : graph_(set), pairs_of_place_(graph_.has_edges() ? graph_.size() : 0) {
  for (std::int64_t position = 0; position < std::ssize(pairs); ++position) {
    place_of_pair_.push_back(graph_.place_of(*(pairs[position].*stored)));
    if (graph_.has_edges()) pairs_of_place_[place_of_pair_.back()].push_back(position);
  }
}

std::span<const std::int64_t> lineage::pairs_holding(std::size_t place, std::int64_t position) const {
  const std::vector<std::int64_t>& all = pairs_of_place_[place];
  const auto end = std::ranges::lower_bound(all, position);
  return {end - std::min(end - all.begin(), most_parts), end};
}

diff_node lineage::node_at(std::size_t place) const {
  const stored_tensor& tensor = graph_.at(place);
  return {tensor.name, op_of(tensor), list_attribute(tensor, io::trace_key::weights), {}};
}

std::vector<std::string> lineage::input_names(std::int64_t position) const {
  return list_attribute(graph_.at(place_of_pair_[position]), io::trace_key::inputs);
}

ancestry lineage::ancestry_of(std::int64_t position) const {
  ancestry found{.inputs = {}, .tensors = {place_of_pair_[position]}};
  std::vector<std::int64_t> pairs;
  bool is_whole = true;
  for (std::size_t next = 0; next < found.tensors.size(); ++next) {
    const std::vector<std::size_t>* inputs = graph_.inputs_of(found.tensors[next]);
    // A model's input has none. But one that is compared may come from another model or rank, so it goes by order.
    if (inputs == nullptr) {
      is_whole = is_whole && next > 0 && op_of(graph_.at(found.tensors[next])) == io::input_op;
      continue;
    }
    if (found.tensors.size() > longest_walk) return found;
    for (const std::size_t input : *inputs) {
      const auto holders = pairs_holding(input, position);
      if (holders.empty()) add_once(found.tensors, input);
      for (const std::int64_t holder : holders) add_once(pairs, holder);
    }
  }
  if (is_whole) found.inputs = std::move(pairs);
  return found;
}

std::vector<std::string> lineage::weights_in(const ancestry& found) const {
  std::vector<std::string> weights;
  for (const std::size_t place : found.tensors) {
    for (const std::string& weight : list_attribute(graph_.at(place), io::trace_key::weights)) {
      add_once(weights, weight);
    }
  }
  return weights;
}

std::vector<diff_node> lineage::path_to(std::int64_t position) const {
  if (graph_.inputs_of(place_of_pair_[position]) == nullptr) return {};
  std::vector<std::size_t> places = ancestry_of(position).tensors;
  const std::size_t unpaired_end = places.size();
  std::vector<diff_node> path;
  for (std::size_t next = 0; next < places.size(); ++next) {
    diff_node node = node_at(places[next]);
    if (const auto holders = pairs_holding(places[next], position); !holders.empty()) node.position = holders.back();
    if (const auto* inputs = next < unpaired_end ? graph_.inputs_of(places[next]) : nullptr) {
      for (const std::size_t input : *inputs) node.inputs.push_back(add_once(places, input));
    }
    path.push_back(std::move(node));
  }
  path.front().position = position;
  return path;
}

std::optional<std::vector<std::int64_t>> joint_inputs(const ancestry& reference, const ancestry& run) {
  if (!reference.inputs || !run.inputs) return run.inputs ? run.inputs : reference.inputs;
  std::vector<std::int64_t> all = *run.inputs;
  for (const std::int64_t input : *reference.inputs) add_once(all, input);
  return all;
}

}  // namespace kernelscope::diagnose
