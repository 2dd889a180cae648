#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernelscope/profile.hpp"
#include "timing/profile/histogram.hpp"

namespace kernelscope::profiling {

/// The sums behind each row of the table. A parent's number is lower than its children's.
class call_tree {
 public:
  using node_id = std::uint32_t;
  static constexpr node_id root = 0;

  struct node {
    std::string name;
    node_id parent = root;
    device where;
    node_id followed_by = root;
    std::int64_t calls = 0, untimed_calls = 0, nanoseconds = 0;
    double flops = 0, bytes = 0;
    histogram durations;

    bool is(node_id under, std::string_view called, device on) const {
      return parent == under && where == on && name == called;
    }

    void add(std::int64_t duration, const work& done) {
      ++calls;
      nanoseconds += duration;
      flops += done.flops;
      bytes += done.bytes;
      durations.add(duration);
    }
  };

  /// Past `most_rows`, new names share one row for each device.
  explicit call_tree(std::size_t most_rows) : most_rows_(most_rows) {}

  node_id find_or_add(node_id parent, std::string_view name, device where) {
    // Programs loop, so the node that followed the latest one before is tried without hashing.
    node_id id = nodes_[latest_].followed_by;
    if (id == root || !nodes_[id].is(parent, name, where)) {
      id = look_up_or_add(parent, name, where);
      nodes_[latest_].followed_by = id;
    }
    return latest_ = id;
  }

  /// Adds the other's sums, and returns this tree's number for each of its nodes.
  std::vector<node_id> merge(const call_tree& other);

  /// The node with the same path of names as one of another tree.
  node_id find_or_add_path(const call_tree& other, node_id leaf);

  node& operator[](node_id id) { return nodes_[id]; }
  const std::vector<node>& nodes() const { return nodes_; }
  bool overflowed() const { return overflowed_; }

  static constexpr const char* overflow_name = "(other)";

 private:
  node_id look_up_or_add(node_id parent, std::string_view name, device where);
  /// The slot that holds this node, or the empty one where it belongs.
  node_id& slot_of(node_id parent, std::string_view name, device where);

  std::size_t most_rows_;
  bool overflowed_ = false;
  node_id latest_ = root;
  std::vector<node> nodes_ = std::vector<node>(1);
  /// Open addressing, at most half full; `root` marks an empty slot. A standard map would divide on every lookup.
  std::vector<node_id> slots_ = std::vector<node_id>(16);
};

}  // namespace kernelscope::profiling
