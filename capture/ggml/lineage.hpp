#pragma once

#include <map>
#include <unordered_set>

#include "graph.hpp"
#include "kernelscope/trace.hpp"

namespace kernelscope::ggml {

/// Finds the recorded tensors and the weights that a node comes from. It passes through whatever was not recorded,
/// through caches, and from one graph to the next.
class lineage {
 public:
  void begin_graph();
  /// For a graph that runs unseen, after which nothing is known of what memory holds.
  void forget();

  /// Call these in the order of execution.
  void add_recorded(const vertex& node);
  void add_write(const library& ggml, const vertex& write);

  /// Sets `inputs` and `weights`.
  void describe(const library& ggml, const vertex& node, trace_details& details) const;

 private:
  /// A name, and how many tensors had been recorded under it, with this one.
  using recorded_tensor = std::pair<std::string, int>;

  struct ancestry {
    std::vector<recorded_tensor> inputs;
    std::vector<std::string> weights;
  };

  /// Bytes of a tensor that outlives its graph, and where their values came from.
  struct stored_range {
    std::size_t begin, end;
    std::int64_t graph_number;
    ancestry from;
  };

  /// Addresses on two devices may be equal.
  using location = std::pair<const void*, const void*>;

  ancestry ancestry_of(const library& ggml, const vertex& node) const;
  void add_leaf(const library& ggml, const vertex& read, ancestry& found) const;

  std::int64_t graph_number_ = 0;
  std::unordered_map<std::string, int> uses_;
  std::unordered_map<const vertex*, recorded_tensor> recorded_;
  std::map<location, std::vector<stored_range>> memory_;
};

}  // namespace kernelscope::ggml
