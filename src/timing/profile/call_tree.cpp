#include "timing/profile/call_tree.hpp"

namespace kernelscope::profiling {

call_tree::node_id& call_tree::slot_of(node_id parent, std::string_view name, device where) {
  constexpr std::size_t odd_multiplier = 0x9E3779B1;
  for (std::size_t hash = std::hash<std::string_view>()(name) + parent * odd_multiplier;; ++hash) {
    node_id& slot = slots_[hash & (slots_.size() - 1)];
    if (slot == root || nodes_[slot].is(parent, name, where)) return slot;
  }
}

call_tree::node_id call_tree::look_up_or_add(node_id parent, std::string_view name, device where) {
  if (const node_id known = slot_of(parent, name, where); known != root) return known;
  if (nodes_.size() > most_rows_) {
    overflowed_ = true;
    parent = root;
    name = overflow_name;
    if (const node_id known = slot_of(parent, name, where); known != root) return known;
  }
  const auto added = static_cast<node_id>(nodes_.size());
  nodes_.push_back({std::string(name), parent, where});
  node_id first_unplaced = added;
  if (2 * nodes_.size() > slots_.size()) {
    slots_.assign(2 * slots_.size(), root);
    first_unplaced = 1;
  }
  for (node_id id = first_unplaced; id <= added; ++id)
    slot_of(nodes_[id].parent, nodes_[id].name, nodes_[id].where) = id;
  return added;
}

std::vector<call_tree::node_id> call_tree::merge(const call_tree& other) {
  std::vector<node_id> renumbered(other.nodes_.size(), root);
  for (std::size_t id = 1; id < other.nodes_.size(); ++id) {
    const node& source = other.nodes_[id];
    renumbered[id] = find_or_add(renumbered[source.parent], source.name, source.where);
    node& sum = nodes_[renumbered[id]];
    sum.calls += source.calls;
    sum.untimed_calls += source.untimed_calls;
    sum.nanoseconds += source.nanoseconds;
    sum.flops += source.flops;
    sum.bytes += source.bytes;
    sum.durations.merge(source.durations);
  }
  overflowed_ = overflowed_ || other.overflowed_;
  return renumbered;
}

call_tree::node_id call_tree::find_or_add_path(const call_tree& other, node_id leaf) {
  std::vector<const node*> path;
  for (node_id id = leaf; id != root; id = other.nodes_[id].parent) path.push_back(&other.nodes_[id]);
  node_id id = root;
  for (auto step = path.rbegin(); step != path.rend(); ++step) id = find_or_add(id, (*step)->name, (*step)->where);
  return id;
}

}  // namespace kernelscope::profiling
