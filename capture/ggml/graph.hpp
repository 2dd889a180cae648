#pragma once

#include <array>
#include <deque>
#include <string>
#include <unordered_map>
#include <vector>

#include "library.hpp"

namespace kernelscope::ggml {

/// Which of a step's tokens a tensor has a row for.
enum class token_rows { none, all, output };

/// A node or a leaf.
struct vertex {
  const tensor* values = nullptr;
  std::string op;
  /// What the program called it. Empty where ggml made a name up, such as "node_7" or "x (view)".
  std::string own_name;
  /// By ggml's slots, so some are null.
  std::array<vertex*, most_sources> sources{};
  std::vector<vertex*> readers;
  /// Its place in the order of execution. Leaves come first.
  int place = 0;

  // `plan` fills in the rest.
  bool is_chosen = false;
  /// The node that computed its values: itself, unless it is a view.
  const vertex* maker = nullptr;
  token_rows rows = token_rows::none;
  /// Attention's scores, which have an axis of keys as well.
  bool has_keys = false;
  /// Its name in the trace, if it is chosen.
  std::string name;

  bool is_leaf() const { return op == "NONE"; }
  bool is_input() const { return is_leaf() && (values->flags & input_flag) != 0; }
  /// Computes nothing.
  bool is_view() const { return op == "VIEW" || op == "RESHAPE" || op == "PERMUTE" || op == "TRANSPOSE"; }
  bool is_copy() const { return op == "CONT" || op == "CPY" || op == "DUP"; }
  /// Whether it stores into a leaf, as into a cache.
  bool is_write() const;
  std::int64_t size() const;
  /// The first vertex behind its views.
  const vertex& origin() const { return is_view() ? sources[0]->origin() : *this; }
  /// Null unless there is exactly one.
  vertex* only_reader() const { return readers.size() == 1 ? readers.front() : nullptr; }
};

/// A graph as the program built it: without the nodes that will be skipped, and without the copies that the scheduler
/// puts between devices.
class graph {
 public:
  graph(const library& ggml, const compute_graph& given);
  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;

  /// In the order of execution.
  std::deque<vertex>& vertices() { return vertices_; }
  const std::deque<vertex>& vertices() const { return vertices_; }
  /// Null for a tensor that is not part of it.
  vertex* find(const tensor* values) const;

 private:
  vertex& add(const library& ggml, const tensor& values);
  vertex& source(const library& ggml, const tensor& values);
  vertex* original_of(const tensor& copy);

  std::deque<vertex> vertices_;
  std::unordered_map<const tensor*, vertex*> by_tensor_;
};

}  // namespace kernelscope::ggml
