#include "lineage.hpp"

#include <algorithm>
#include <ranges>

namespace kernelscope::ggml {
namespace {

const tensor& owner_of(const vertex& node) {
  return node.values->view_source == nullptr ? *node.values : *node.values->view_source;
}

template <class Item>
void add_once(std::vector<Item>& items, const Item& item) {
  if (std::ranges::find(items, item) == items.end()) items.push_back(item);
}

std::string weight_entry(const library& ggml, const std::string& name, const tensor& values) {
  return (name.empty() ? "unnamed" : name) + '=' + ggml.format_of(values);
}

/// A cast that is not recorded still rounds. Masks lose nothing by it.
bool is_rounding(const vertex& node) {
  return node.is_copy() && node.values->type != node.sources[0]->values->type && !node.sources[0]->origin().is_input();
}

/// ggml's CPU kernels round the argument of these to f16, and look the result up.
bool uses_f16_table(const vertex& node) {
  return node.op == "GELU" || node.op == "GELU_QUICK" || node.op == "GEGLU" || node.op == "GEGLU_QUICK";
}

}  // namespace

void lineage::begin_graph() {
  ++graph_number_;
  recorded_.clear();
}

void lineage::forget() { memory_.clear(); }

void lineage::add_recorded(const vertex& node) {
  const recorded_tensor& recorded = recorded_[&node] = {node.name, ++uses_[node.name]};
  if (node.is_leaf() || !node.readers.empty()) return;
  // A graph's result, which the next graph may view.
  const tensor& owner = owner_of(node);
  memory_[{owner.buffer, owner.data}] = {{0, SIZE_MAX, graph_number_, {.inputs = {recorded}}}};
}

void lineage::add_write(const library& ggml, const vertex& write) {
  const tensor& owner = owner_of(write);
  const std::size_t begin = write.values->view_offset, end = begin + ggml.span_of(*write.values);
  ancestry from = ancestry_of(ggml, write);
  std::vector<stored_range>& ranges = memory_[{owner.buffer, owner.data}];
  std::erase_if(ranges, [&](const stored_range& old) {
    const bool is_replaced = old.begin == begin && old.end == end;
    return is_replaced || (old.graph_number < graph_number_ && old.begin < end && begin < old.end);
  });
  ranges.push_back({begin, end, graph_number_, std::move(from)});
}

/// `read` is a leaf or a view of one. Of a cache, only the latest graph that wrote there counts.
void lineage::add_leaf(const library& ggml, const vertex& read, ancestry& found) const {
  const vertex& leaf = read.origin();
  if (leaf.is_input()) return;
  const tensor& owner = owner_of(leaf);
  const bool is_result = ggml.op_of(owner) != "NONE";
  const auto stored = memory_.find({owner.buffer, owner.data});
  const bool is_cache = stored != memory_.end() && leaf.own_name.empty();
  if (!is_result) add_once(found.weights, weight_entry(ggml, is_cache ? "cache" : leaf.own_name, owner));
  if (stored == memory_.end()) return;

  const std::size_t begin = read.values->view_offset, end = begin + ggml.span_of(*read.values);
  std::int64_t latest = 0;
  for (const stored_range& range : stored->second | std::views::reverse) {
    if (range.end <= begin || end <= range.begin || range.graph_number < latest) continue;
    latest = range.graph_number;
    for (const recorded_tensor& input : range.from.inputs) add_once(found.inputs, input);
    for (const std::string& weight : range.from.weights) add_once(found.weights, weight);
  }
}

lineage::ancestry lineage::ancestry_of(const library& ggml, const vertex& node) const {
  ancestry found;
  std::unordered_set<const vertex*> seen;
  std::vector<const vertex*> waiting;
  const auto expand = [&](const vertex& reader) {
    // A copy's second source and a SET_ROWS's third say where the values go.
    const int slots = reader.is_copy() ? 1 : reader.op == "SET_ROWS" ? 2 : most_sources;
    for (int slot = slots - 1; slot >= 0; --slot) {
      const vertex* source = reader.sources[slot];
      if (source != nullptr && seen.insert(source).second) waiting.push_back(source);
    }
  };
  expand(node);
  while (!waiting.empty()) {
    const vertex& next = *waiting.back();
    waiting.pop_back();
    if (const auto recorded = recorded_.find(&next); recorded != recorded_.end()) {
      add_once(found.inputs, recorded->second);
    } else if (next.origin().is_leaf() && !recorded_.contains(&next.origin())) {
      add_leaf(ggml, next, found);
    } else {
      if (is_rounding(next))
        add_once(found.weights, weight_entry(ggml, next.sources[0]->origin().own_name, *next.values));
      expand(next);
    }
  }
  return found;
}

void lineage::describe(const library& ggml, const vertex& node, trace_details& details) const {
  ancestry found = ancestry_of(ggml, node);
  for (const auto& [name, use] : found.inputs) details.inputs.emplace_back(name, uses_.at(name) - use);
  details.weights = std::move(found.weights);
  if (uses_f16_table(node) && ggml.is_on_host(*node.values)) details.weights.emplace_back("gelu_table=F16");
}

}  // namespace kernelscope::ggml
