#include "plan.hpp"

#include <algorithm>
#include <unordered_set>

namespace kernelscope::ggml {
namespace {

using vertex_set = std::unordered_set<const vertex*>;

/// Caches that the graph writes, and whatever is computed from them and other leaves alone: a cast of all the keys, or
/// their rotation when the context shifts.
vertex_set whole_caches(const graph& planned) {
  vertex_set caches;
  for (const vertex& node : planned.vertices()) {
    if (node.is_write()) caches.insert({&node, planned.find(node.values->view_source)});
  }
  caches.erase(nullptr);
  for (const vertex& node : planned.vertices()) {
    const auto is_cache = [&](const vertex* source) { return caches.contains(source); };
    const auto is_fresh = [&](const vertex* source) {
      return source != nullptr && !is_cache(source) && !source->origin().is_leaf();
    };
    if (std::ranges::any_of(node.sources, is_cache) && std::ranges::none_of(node.sources, is_fresh)) {
      caches.insert(&node);
    }
  }
  return caches;
}

/// The input that gives a node its rows or positions.
vertex* indices_of(const library& ggml, const vertex& node) {
  vertex* indices = node.sources[1];
  return indices != nullptr && indices->is_input() && ggml.dtype_of(*indices->values) == dtype::i32 ? indices : nullptr;
}

/// llama.cpp names its tokens. Elsewhere the vocabulary is the longest table, and a shorter one is of positions.
void find_lookups(std::vector<const vertex*> lookups, token_inputs& inputs) {
  const auto table_rows = [](const vertex* lookup) { return lookup->sources[0]->values->lengths[1]; };
  const auto rank = [&](const vertex* lookup) {
    return std::pair(lookup->sources[1]->own_name == "inp_tokens", table_rows(lookup));
  };
  std::ranges::stable_sort(lookups, std::ranges::greater(), rank);
  if (lookups.empty()) return;
  inputs.tokens = lookups.front()->sources[1];
  inputs.count = inputs.tokens->size();
  for (const vertex* lookup : lookups) {
    const bool fits = lookup->sources[1]->size() == inputs.count && table_rows(lookup) != table_rows(lookups.front());
    if (fits && inputs.positions == nullptr) inputs.positions = lookup->sources[1];
  }
}

token_inputs find_token_inputs(const library& ggml, const graph& planned, const vertex_set& caches) {
  token_inputs inputs;
  std::vector<const vertex*> lookups;
  for (const vertex& node : planned.vertices()) {
    vertex* indices = indices_of(ggml, node);
    if (indices == nullptr || caches.contains(&node)) continue;
    if (node.op == "ROPE" && inputs.positions == nullptr) {
      inputs.positions = indices;
      inputs.count = node.values->lengths[2];
    }
    if (node.op != "GET_ROWS") continue;
    if (node.sources[0]->origin().is_leaf()) {
      lookups.push_back(&node);
    } else if (inputs.output_rows == nullptr) {
      inputs.output_rows = indices;
    }
  }
  find_lookups(lookups, inputs);
  // Rotary embeddings of images have several positions for each token, the first of which is in the sequence.
  if (inputs.positions != nullptr && inputs.positions->size() < inputs.count) inputs.positions = nullptr;
  if (inputs.count == 0) inputs.output_rows = nullptr;
  return inputs;
}

/// Whether the graph uses it only as a mask of attention or as a fixed matrix. Those say nothing of the model's input.
bool is_auxiliary(const vertex& input) {
  return std::ranges::all_of(input.readers, [&](const vertex* reader) {
    if (reader->is_view() || reader->is_copy()) return is_auxiliary(*reader);
    return (reader->op == "SOFT_MAX" && reader->sources[1] == &input) ||
           (reader->op == "FLASH_ATTN_EXT" && reader->sources[3] == &input) ||
           (reader->op == "MUL_MAT" && reader->sources[0] == &input && !reader->sources[1]->origin().is_leaf());
  });
}

/// The one view of a node that says more than the node: one that the program named, or one that restores the axes which
/// were folded for a product. Null if there is none.
vertex* better_view(const vertex& node) {
  vertex* view = node.only_reader();
  if (view == nullptr || !view->is_view() || view->size() != node.size()) return nullptr;
  if (!view->own_name.empty()) return view->own_name == node.own_name ? nullptr : view;
  const bool is_folded = node.op == "MUL_MAT" && node.sources[1]->op == "RESHAPE" && view->op == "RESHAPE";
  return is_folded && node.own_name.empty() ? view : nullptr;
}

/// Such as the queries in a fused product, or the best experts in a sorted list.
bool is_named_part(const vertex& view) {
  return !view.own_name.empty() && !view.origin().is_leaf() && view.size() < view.sources[0]->size();
}

void choose(const library& ggml, vertex& node) {
  const std::optional<dtype> type = ggml.dtype_of(*node.values);
  if (!type || node.size() == 0) return;
  if (node.is_leaf()) {
    node.is_chosen = node.is_input() && is_floating(*type) && !is_auxiliary(node);
  } else if (node.is_view()) {
    node.is_chosen = node.is_chosen || is_named_part(node);
  } else if (node.is_copy() && node.sources[0]->origin().is_leaf() &&
             node.sources[0]->origin().values->view_source == nullptr) {
    node.is_chosen = node.sources[0]->origin().is_chosen;
  } else if (vertex* view = better_view(node)) {
    view->is_chosen = true;
    view->maker = &node;
  } else {
    node.is_chosen = true;
  }
}

token_rows rows_of(const vertex& node, const token_inputs& inputs) {
  if (&node == inputs.output_rows) return token_rows::output;
  if (&node == inputs.tokens || &node == inputs.positions) return token_rows::all;
  const bool is_embedding = node.is_input() && node.is_chosen && node.values->lengths[1] == inputs.count;
  token_rows rows = is_embedding ? token_rows::all : token_rows::none;
  for (const vertex* source : node.sources) {
    if (source != nullptr) rows = std::max(rows, source->rows);
  }
  return rows;
}

/// From a softmax back to the product before it. A router's is a product with a weight, and attention's is not.
void mark_scores(vertex& softmax) {
  std::vector<vertex*> chain{&softmax};
  while (chain.back()->op != "MUL_MAT" && chain.back()->sources[0] != nullptr)
    chain.push_back(chain.back()->sources[0]);
  if (chain.back()->op != "MUL_MAT" || chain.back()->sources[0]->is_leaf()) return;
  for (vertex* scores : chain) scores->has_keys = true;
}

}  // namespace

token_inputs plan(const library& ggml, graph& planned) {
  const vertex_set caches = whole_caches(planned);
  const token_inputs inputs = find_token_inputs(ggml, planned, caches);
  for (vertex& node : planned.vertices()) {
    if (node.maker == nullptr) node.maker = &node;
    if (!caches.contains(&node)) choose(ggml, node);
    node.rows = rows_of(node, inputs);
    if (node.op == "SOFT_MAX") mark_scores(node);
  }
  for (vertex* input : {inputs.tokens, inputs.positions, inputs.output_rows}) {
    if (input != nullptr) input->is_chosen = input->size() > 0;
  }
  return inputs;
}

}  // namespace kernelscope::ggml
