#include "graph.hpp"

#include <algorithm>
#include <ranges>
#include <span>

#include "core/text.hpp"

namespace kernelscope::ggml {
namespace {

bool is_made_up(std::string_view name) {
  for (const std::string_view prefix : {"node_", "leaf_"}) {
    if (name.starts_with(prefix) && whole_number(name.substr(prefix.size()))) return true;
  }
  return name.find(" (") != std::string_view::npos;
}

/// The scheduler calls its copy of "x" "BACKEND#x#0", and cuts that off where it does not fit.
bool is_named_after(std::string_view copy, std::string_view original) {
  const bool is_cut = copy.size() == sizeof(tensor::name) - 1;
  const std::string_view rest = copy.substr(copy.find('#') + 1);
  if (is_cut && original.starts_with(rest)) return true;
  return rest.starts_with(original) && rest.substr(original.size()).starts_with('#');
}

bool has_same_layout(const tensor& a, const tensor& b) {
  return a.type == b.type && std::ranges::equal(a.lengths, b.lengths) &&
         std::ranges::equal(a.byte_strides, b.byte_strides);
}

}  // namespace

bool vertex::is_write() const {
  if (is_leaf() || is_view() || values->view_source == nullptr) return false;
  return std::ranges::any_of(sources, [&](const vertex* source) {
    if (source == nullptr) return false;
    const vertex& target = source->origin();
    return target.values == values->view_source
               ? target.is_leaf() && !target.is_input()
               : target.values->view_source == values->view_source && target.is_write();
  });
}

std::int64_t vertex::size() const {
  std::int64_t size = 1;
  for (const std::int64_t length : values->lengths) size *= length;
  return size;
}

graph::graph(const library& ggml, const compute_graph& given) {
  const std::span nodes(given.nodes, given.node_count);
  const auto is_flagged = [](const tensor* node) { return (node->flags & compute_flag) != 0; };
  const bool has_compute_flags = std::ranges::any_of(nodes, is_flagged);
  for (const tensor* leaf : std::span(given.leaves, given.leaf_count)) add(ggml, *leaf);
  for (const tensor* node : nodes) {
    if (has_compute_flags && !is_flagged(node)) continue;
    std::array<vertex*, most_sources> sources{};
    for (int slot = 0; slot < most_sources; ++slot) {
      // A cast names itself as its destination.
      const tensor* from = node->sources[slot];
      if (from != nullptr && from != node) sources[slot] = &source(ggml, *from);
    }
    vertex& added = add(ggml, *node);
    added.sources = sources;
    for (vertex* from : sources) {
      if (from != nullptr) from->readers.push_back(&added);
    }
  }
}

vertex* graph::find(const tensor* values) const {
  const auto found = by_tensor_.find(values);
  return found == by_tensor_.end() ? nullptr : found->second;
}

vertex& graph::add(const library& ggml, const tensor& values) {
  const char* name = values.name;
  vertices_.push_back({.values = &values,
                       .op = ggml.op_of(values),
                       .own_name = is_made_up(name) ? "" : name,
                       .place = static_cast<int>(vertices_.size())});
  return *(by_tensor_[&values] = &vertices_.back());
}

vertex& graph::source(const library& ggml, const tensor& values) {
  if (vertex* known = find(&values)) return *known;
  if (vertex* original = original_of(values)) return *(by_tensor_[&values] = original);
  // Part of a graph may be computed alone, and then reads what the other parts left.
  vertex& outside = add(ggml, values);
  outside.op = "NONE";
  return outside;
}

/// Only the name leads back. Of several nodes that fit, the one that nothing reads has lost its reader to the copy.
vertex* graph::original_of(const tensor& copy) {
  const char* name = copy.name;
  if (std::string_view(name).find('#') == std::string_view::npos) return nullptr;
  vertex* latest = nullptr;
  for (vertex& candidate : vertices_ | std::views::reverse) {
    if (!has_same_layout(copy, *candidate.values) || !is_named_after(name, +candidate.values->name)) continue;
    if (candidate.readers.empty()) return &candidate;
    if (latest == nullptr) latest = &candidate;
  }
  return latest;
}

}  // namespace kernelscope::ggml
