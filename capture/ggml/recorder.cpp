#include "recorder.hpp"

#include <algorithm>
#include <span>

#include "core/environment.hpp"
#include "names.hpp"
#include "note.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::ggml {
namespace {

constexpr char steps_variable[] = "KERNELSCOPE_TRACE_STEPS";

bool has_axis_of(const tensor& values, std::int64_t length, int axes) {
  return std::ranges::count(std::span(values.lengths).subspan(1, axes - 1), length) > 0;
}

std::int32_t integer_at(const tensor_view& row, std::int64_t index) {
  return static_cast<const std::int32_t*>(row.data())[index];
}

}  // namespace

recorder::recorder()
    : names_(switches::from_environment().names), steps_(environment_value(steps_variable), steps_variable) {}

void recorder::begin(const library& ggml, const opened_file* files, const compute_graph& given) {
  ggml_ = &ggml;
  graph_ = std::make_unique<graph>(ggml, given);
  model_ = models_.identify(ggml, files, *graph_);
  inputs_ = plan(ggml, *graph_);
  name_vertices(*graph_, inputs_);
  if (begins_step()) {
    ++step_;
    trace_step();
    names_in_step_.clear();
    step_has_tokens_ = false;
  }
  for (const vertex& node : graph_->vertices()) {
    if (node.is_chosen) names_in_step_.insert(node.name);
    step_has_tokens_ = step_has_tokens_ || (node.is_chosen && inputs_.count > 0);
  }
  lineage_.begin_graph();
  if (!steps_.contains(step_)) return lineage_.forget();
  note_model();
  record_inputs();
}

void recorder::note_model() {
  if (model_.empty() || !recorded_models_.insert(model_).second || recorded_models_.size() == 1) return;
  note("the steps of several models are mixed in the trace. Some are of ", model_.c_str());
}

/// A step is one pass through a model. An encoder's graphs share the step of the first decoder graph after them, and a
/// graph that only moves a cache is no step.
bool recorder::begins_step() const {
  return std::ranges::any_of(graph_->vertices(), [&](const vertex& node) {
    return node.is_chosen && (step_ < 0 || step_has_tokens_ || names_in_step_.contains(node.name));
  });
}

/// Inputs are kept whatever the names, since the other tensors cannot be lined up without them.
bool recorder::is_wanted(const vertex& node) const {
  return node.is_chosen && steps_.contains(step_) && (node.is_leaf() || names_.contains(node.name));
}

/// No callback sees a leaf, and the graph reuses its memory.
void recorder::record_inputs() {
  std::vector<char> staged_positions;
  tensor_view positions;
  if (inputs_.positions != nullptr) positions = values_of(*inputs_.positions, staged_positions);
  // First, because a link to positions means the latest that were recorded.
  if (inputs_.positions != nullptr && is_wanted(*inputs_.positions)) record(*inputs_.positions, positions);
  if (inputs_.tokens != nullptr && is_wanted(*inputs_.tokens)) {
    record(*inputs_.tokens, values_of(*inputs_.tokens, staging_));
  }
  if (inputs_.output_rows != nullptr && inputs_.output_rows->is_chosen) {
    const tensor_view rows = values_of(*inputs_.output_rows, staging_);
    if (inputs_.positions != nullptr) record_output_positions(positions, rows);
    if (is_wanted(*inputs_.output_rows)) record(*inputs_.output_rows, rows);
  }
  for (const vertex& leaf : graph_->vertices()) {
    const bool is_done = &leaf == inputs_.tokens || &leaf == inputs_.positions || &leaf == inputs_.output_rows;
    if (leaf.is_leaf() && !is_done && is_wanted(leaf)) record(leaf, values_of(leaf, staging_));
  }
}

void recorder::record_output_positions(const tensor_view& positions, const tensor_view& rows) {
  std::vector<std::int32_t> picked;
  for (std::int64_t i = 0; i < rows.size(); ++i) {
    const std::int32_t row = integer_at(rows, i);
    // A row outside the batch is the program's bug, and has no position.
    picked.push_back(row >= 0 && row < positions.size() ? integer_at(positions, row) : -1);
  }
  trace(output_positions_name, view(picked.data(), {1, rows.size()}).on(device::host()), {},
        {.op = io::input_op, .positions = output_positions_name});
}

bool recorder::wants(const tensor& node) {
  const vertex* found = graph_->find(&node);
  if (found == nullptr) return false;
  if (steps_.contains(step_) && found->is_write()) lineage_.add_write(*ggml_, *found);
  return is_wanted(*found);
}

void recorder::take(const tensor& node) {
  const vertex* found = graph_->find(&node);
  if (found != nullptr && is_wanted(*found)) record(*found, values_of(*found, staging_));
}

void recorder::record(const vertex& node, const tensor_view& values) {
  trace_details details{.op = io::input_op, .positions = positions_of(node)};
  if (node.is_leaf()) {
    details.model = model_;
  } else {
    details.op = node.maker->op;
    lineage_.describe(*ggml_, node, details);
  }
  trace(node.name, values, {}, details);
  lineage_.add_recorded(node);
}

std::string_view recorder::positions_of(const vertex& node) const {
  if (inputs_.positions == nullptr || node.rows == token_rows::none || node.has_keys) return {};
  const bool is_list = node.is_leaf() && ggml_->dtype_of(*node.values) == dtype::i32;
  if (!is_list && !has_axis_of(*node.values, inputs_.count_of(node.rows), most_axes)) return {};
  return node.rows == token_rows::all ? positions_name : output_positions_name;
}

/// Row-major, so ggml's axes in reverse. Leading axes of 1 are dropped, but a single token keeps its own.
dims recorder::shape_of(const vertex& node) const {
  const tensor& values = *node.values;
  if (&node == inputs_.positions) return {1, inputs_.count};
  int axes = most_axes;
  while (axes > 2 && values.lengths[axes - 1] == 1) --axes;
  const bool has_one_token = node.rows != token_rows::none && inputs_.count_of(node.rows) == 1;
  if (has_one_token && axes < most_axes && !has_axis_of(values, 1, axes)) ++axes;
  dims shape;
  while (axes > 0) shape.push_back(values.lengths[--axes]);
  return shape;
}

tensor_view recorder::values_of(const vertex& node, std::vector<char>& staging) const {
  const tensor& values = *node.values;
  const void* data = values.data;
  if (!ggml_->is_on_host(values)) {
    staging.resize(ggml_->span_of(values));
    ggml_->read(values, staging.data(), staging.size());
    data = staging.data();
  }
  const dtype type = ggml_->dtype_of(values).value();
  const dims shape = shape_of(node);
  dims strides;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides.push_back(static_cast<std::int64_t>(values.byte_strides[axis]) / (info(type).bits / 8));
  }
  return tensor_view(data, type, shape, strides).on(device::host());
}

}  // namespace kernelscope::ggml
