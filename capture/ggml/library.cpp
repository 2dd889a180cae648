#include "library.hpp"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <functional>
#include <map>
#include <stdexcept>
#include <vector>

namespace kernelscope::ggml {
namespace {

struct context_parameters {
  std::size_t bytes;
  void* memory;
  bool no_alloc;
};

/// A graph of two nodes, made by the program's ggml in memory of ours: sum = rows 1 and 2 of the input, added to
/// themselves. Each field that the capture reads has a known value in it.
class probe {
 public:
  explicit probe(const program& host) {
    void* (*const init)(context_parameters) = function_named(host, "ggml_init");
    void (*const free)(void*) = function_named(host, "ggml_free");
    tensor* (*const new_tensor)(void*, int, std::int64_t, std::int64_t) = function_named(host, "ggml_new_tensor_2d");
    tensor* (*const view)(void*, tensor*, std::int64_t, std::int64_t, std::size_t, std::size_t) =
        function_named(host, "ggml_view_2d");
    tensor* (*const add)(void*, tensor*, tensor*) = function_named(host, "ggml_add");
    tensor* (*const set_name)(tensor*, const char*) = function_named(host, "ggml_set_name");
    void (*const set_input)(tensor*) = function_named(host, "ggml_set_input");
    compute_graph* (*const new_graph)(void*, std::size_t, bool) = function_named(host, "ggml_new_graph_custom");
    void (*const expand)(compute_graph*, tensor*) = function_named(host, "ggml_build_forward_expand");

    void* const context = init({memory_.size() * sizeof(object_header), memory_.data(), false});
    input_ = set_name(new_tensor(context, f32_type, columns, rows), name);
    set_input(input_);
    rows_ = view(context, input_, columns, 2, row_bytes, row_bytes);
    sum_ = add(context, rows_, rows_);
    graph_ = new_graph(context, capacity, false);
    expand(graph_, sum_);
    free(context);
  }

  bool has_known_tensors() const {
    return input_->type == f32_type && input_->buffer == nullptr && input_->lengths[0] == columns &&
           input_->lengths[1] == rows && input_->byte_strides[1] == row_bytes && (input_->flags & input_flag) != 0 &&
           (sum_->flags & input_flag) == 0 && std::strncmp(input_->name, name, sizeof name) == 0 &&
           rows_->view_source == input_ && rows_->view_offset == row_bytes && holds(input_->data) &&
           rows_->data == static_cast<char*>(input_->data) + row_bytes && sum_->sources[0] == rows_ &&
           sum_->sources[1] == rows_ && sum_->sources[most_sources - 1] == nullptr;
  }

  bool has_known_graphs() const {
    return graph_->node_count == 2 && graph_->leaf_count == 1 && holds(graph_->nodes) && holds(graph_->leaves) &&
           graph_->nodes[1] == sum_ && graph_->leaves[0] == input_;
  }

  bool has_known_contexts() const {
    const auto* second = reinterpret_cast<const object_header*>(rows_) - 1;
    return memory_[0].offset == sizeof(object_header) && memory_[0].next == second &&
           reinterpret_cast<const char*>(memory_.data()) + second->offset == reinterpret_cast<const char*>(rows_) &&
           graph_starting_with(*rows_) == graph_;
  }

 private:
  static constexpr int f32_type = 0, columns = 3, rows = 5, capacity = 8;
  static constexpr std::size_t row_bytes = columns * sizeof(float), memory_bytes = 64 << 10;
  static constexpr char name[] = "probe";

  template <class Item>
  bool holds(const Item* item) const {
    const auto* address = static_cast<const void*>(item);
    return std::less<>()(static_cast<const void*>(memory_.data()), address) &&
           std::less<>()(address, static_cast<const void*>(&memory_.back()));
  }

  std::vector<object_header> memory_ = std::vector<object_header>(memory_bytes / sizeof(object_header));
  tensor *input_, *rows_, *sum_;
  compute_graph* graph_;
};

void* buffer_of(const tensor& values) { return (values.view_source == nullptr ? values : *values.view_source).buffer; }

}  // namespace

library::library(const program& host)
    : init_(function_named(host, "ggml_init")),
      op_desc_(function_named(host, "ggml_op_desc")),
      type_name_(function_named(host, "ggml_type_name")),
      nbytes_(function_named(host, "ggml_nbytes")),
      row_size_(function_named(host, "ggml_row_size")),
      tensor_get_(function_named(host, "ggml_backend_tensor_get")),
      buffer_is_host_(function_named(host, "ggml_backend_buffer_is_host")),
      buffer_name_(function_named(host, "ggml_backend_buffer_name")) {
  const probe made(host);
  if (!made.has_known_tensors() || !made.has_known_graphs() || !made.has_known_contexts()) {
    throw std::runtime_error(
        "the program's ggml has an unknown struct layout. It is older than November 2024, newer than this "
        "kernelscope, or built with other limits");
  }
}

std::string library::format_of(const tensor& values) const {
  std::string name = type_name_(values.type);
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
  return name;
}

std::optional<dtype> library::dtype_of(const tensor& values) const {
  static const std::map<std::string_view, dtype> plain{{"f64", dtype::f64},   {"f32", dtype::f32}, {"f16", dtype::f16},
                                                       {"bf16", dtype::bf16}, {"i64", dtype::i64}, {"i32", dtype::i32},
                                                       {"i16", dtype::i16},   {"i8", dtype::i8}};
  const auto found = plain.find(type_name_(values.type));
  return found == plain.end() ? std::nullopt : std::optional(found->second);
}

bool library::is_on_host(const tensor& values) const {
  return buffer_of(values) == nullptr || buffer_is_host_(buffer_of(values));
}

bool library::is_readable(const tensor& values) const {
  if (values.data == nullptr || buffer_of(values) == nullptr) return false;
  const std::string_view buffer = buffer_name_(buffer_of(values));
  return is_on_host(values) || !(buffer.starts_with("CPU") || buffer.starts_with("AMX"));
}

const compute_graph* graph_starting_with(const tensor& node) {
  const auto* own = reinterpret_cast<const object_header*>(&node) - 1;
  const auto* header = reinterpret_cast<const object_header*>(reinterpret_cast<const char*>(&node) - own->offset);
  const compute_graph* found = nullptr;
  for (; header != nullptr; header = header->next) {
    if (header->type != object_header::graph_type) continue;
    const auto* graph = reinterpret_cast<const compute_graph*>(header + 1);
    if (graph->node_count > 0 && graph->nodes[0] == &node) found = graph;
  }
  return found;
}

}  // namespace kernelscope::ggml
