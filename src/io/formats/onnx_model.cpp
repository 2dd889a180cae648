#include "io/formats/onnx_model.hpp"

#include <algorithm>
#include <limits>

#include "io/formats/onnx_tensor.hpp"
#include "io/formats/protobuf.hpp"
#include "io/formats/readers.hpp"
#include "io/limits.hpp"

namespace kernelscope::io {
namespace {

// The numbers of the fields that lead to tensors, named as in onnx.proto.
namespace model_field {
constexpr std::uint64_t ir_version = 1, producer_name = 2, graph = 7, training_info = 20, functions = 25;
/// Versions, names and settings, which hold no tensor.
constexpr std::uint64_t others[] = {ir_version, producer_name, 3, 4, 5, 6, 8, 14, 26};
}  // namespace model_field
namespace training_field {
constexpr std::uint64_t initialization = 1, algorithm = 2;
}
namespace function_field {
constexpr std::uint64_t name = 1, node = 7, attribute_proto = 11;
}
namespace graph_field {
constexpr std::uint64_t node = 1, initializer = 5, sparse_initializer = 15;
}
namespace node_field {
constexpr std::uint64_t input = 1, output = 2, op_type = 4, attribute = 5;
}
namespace attribute_field {
constexpr std::uint64_t name = 1, t = 5, g = 6, tensors = 10, graphs = 11, sparse_tensor = 22, sparse_tensors = 23;
}
namespace sparse_field {
constexpr std::uint64_t values = 1;
}

constexpr char sparse_cause[] = "a sparse tensor";

struct model_weight {
  std::string name;
  /// A TensorProto.
  std::string_view message;
  /// Null if it can be read.
  const char* why_left_out = nullptr;
  /// Rises along the nodes, which a graph lists in an order of execution.
  std::uint64_t first_use = std::numeric_limits<std::uint64_t>::max();
};

/// Finds the initializers and the tensors in nodes' attributes, in a graph and in the branches and loops below it.
class weight_finder {
 public:
  explicit weight_finder(std::string_view model) {
    for_each_field(model, [&](const proto_field& field) { visit_model_field(field); });
    std::ranges::stable_sort(weights, {}, &model_weight::first_use);
  }

  std::vector<model_weight> weights;
  std::uint64_t unread_bytes = 0;

 private:
  void visit_model_field(const proto_field& field) {
    if (field.number == model_field::graph) {
      visit_graph(field.content(), 0);
    } else if (field.number == model_field::training_info) {
      visit_graph(find_field(field.content(), training_field::initialization), 0);
      visit_graph(find_field(field.content(), training_field::algorithm), 0);
    } else if (field.number == model_field::functions) {
      visit_function(field.content());
    } else if (std::ranges::count(model_field::others, field.number) == 0) {
      unread_bytes += field.bytes.size();
    }
  }

  void visit_function(std::string_view function) {
    const std::string_view name = find_field(function, function_field::name).substr(0, limits::name_bytes);
    for_each_field(function, [&](const proto_field& field) {
      if (field.number == function_field::attribute_proto) visit_attribute(field.content(), name, false, 0);
    });
    visit_nodes(function, function_field::node, 0);
  }

  void visit_graph(std::string_view graph, int depth) {
    if (depth > limits::nesting) refuse("graphs nested deeper than the limit of {} levels", limits::nesting);
    for_each_field(graph, [&](const proto_field& field) {
      const bool is_sparse = field.number == graph_field::sparse_initializer;
      if (!is_sparse && field.number != graph_field::initializer) return;
      const std::string_view tensor = is_sparse ? find_field(field.content(), sparse_field::values) : field.content();
      unused_[onnx_tensor_name(tensor)] = weights.size();
      weights.push_back({std::string(onnx_tensor_name(tensor)), tensor, is_sparse ? sparse_cause : nullptr});
    });
    visit_nodes(graph, graph_field::node, depth);
  }

  void visit_nodes(std::string_view owner, std::uint64_t number, int depth) {
    for_each_field(owner, [&](const proto_field& field) {
      if (field.number == number) visit_node(field.content(), depth);
    });
  }

  void visit_node(std::string_view node, int depth) {
    // An attribute's tensor is named after the node's result, so a long name must not be repeated without bound.
    const std::string_view result = find_field(node, node_field::output).substr(0, limits::name_bytes);
    const bool is_constant = find_field(node, node_field::op_type) == "Constant";
    for_each_field(node, [&](const proto_field& field) {
      if (field.number == node_field::attribute) visit_attribute(field.content(), result, is_constant, depth);
      if (field.number != node_field::input) return;
      if (const auto used = unused_.extract(field.content())) weights[used.mapped()].first_use = uses_++;
    });
  }

  void visit_attribute(std::string_view attribute, std::string_view result, bool is_constant, int depth) {
    using namespace attribute_field;
    const std::string_view key = find_field(attribute, name).substr(0, limits::name_bytes);
    const auto add = [&](std::string_view message, const char* why_left_out) {
      weights.push_back(
          {is_constant ? std::string(result) : formatted("{}.{}", result, key), message, why_left_out, uses_++});
    };
    for_each_field(attribute, [&](const proto_field& field) {
      if (field.number == g || field.number == graphs) visit_graph(field.content(), depth + 1);
      if (field.number == t || field.number == tensors) add(field.content(), nullptr);
      if (field.number == sparse_tensor || field.number == sparse_tensors) {
        add(find_field(field.content(), sparse_field::values), sparse_cause);
      }
    });
    if (is_constant && key == "value_floats") add({}, "a list in an attribute");
  }

  /// The initializers that no node has taken yet, with their places in `weights`.
  std::map<std::string_view, std::size_t> unused_;
  std::uint64_t uses_ = 0;
};

}  // namespace

bool is_onnx_model(std::string_view bytes) {
  // The format has no mark, but its writers start with ir_version. A tensor has a number for its second field.
  if (!bytes.starts_with('\x08')) return false;
  bool has_graph = false, is_tensor = false;
  try {
    for_each_field(bytes, [&](const proto_field& field) {
      has_graph |= field.number == model_field::graph && field.type == wire_type::counted;
      is_tensor |= field.number == model_field::producer_name && field.type != wire_type::counted;
    });
  } catch (const refusal&) {
    return false;
  }
  return has_graph && !is_tensor;
}

tensor_set read_onnx_model(const source_ptr& file, const load_options&) {
  onnx_tensors tensors(file);
  if (find_field(tensors.bytes(), model_field::graph).empty()) refuse("damaged or truncated: the model has no graph");
  const weight_finder found(tensors.bytes());
  for (const model_weight& weight : found.weights) {
    if (weight.why_left_out != nullptr) {
      tensors.leave_out(weight.name, weight.why_left_out);
    } else {
      tensors.add(weight.name, weight.message);
    }
  }
  tensors.count_unread(found.unread_bytes);
  return tensors.finish();
}

std::set<std::string> onnx_data_files(const source& model) {
  const held_bytes held = model.hold();
  std::set<std::string> files;
  const weight_finder found(held.bytes);
  for (const model_weight& weight : found.weights) {
    if (const std::string_view location = onnx_data_location(weight.message); !location.empty()) {
      files.insert(normal_path(location));
    }
  }
  return files;
}

}  // namespace kernelscope::io
