#include "io/dumps/debug_tree.hpp"

#include <limits>

#include "core/format.hpp"
#include "core/text.hpp"
#include "io/json.hpp"
#include "io/path.hpp"

// A call is {"module_path": ..., "inputs": ..., "outputs": ..., "children": [calls]}. Among its inputs and outputs, a
// tensor is {"shape": ..., "value": "./STEM.safetensors"}. A call that has children lists no outputs.

namespace kernelscope::io {
namespace {

constexpr std::string_view extension = ".safetensors";
/// Experts in layers in stages. Each level is looked up in two layers, so the work doubles with it.
constexpr int most_pruned_levels = 4;

/// How many calls enclose the one that a value belongs to.
std::size_t depth_of(json_path path) {
  std::size_t depth = 0;
  while (2 * depth + 1 < path.size() && path[2 * depth] == "children") ++depth;
  return depth;
}

bool names_a_file(json_path path, const json_value& value) {
  return path.back() == "value" && value.text.starts_with("./") && value.text.ends_with(extension);
}

}  // namespace

std::optional<debugger_name> split_debugger_name(std::string_view stem) {
  // Inputs first, for an argument may be called "encoder_outputs".
  for (const std::string_view mark : {"_inputs_kwargs_", "_inputs_args_", "_outputs_"}) {
    const std::size_t at = stem.find(mark);
    if (at != std::string_view::npos) return {{stem.substr(0, at), mark == "_outputs_", stem.substr(at + mark.size())}};
  }
  constexpr std::string_view only_result = "_outputs";
  if (!stem.ends_with(only_result)) return std::nullopt;
  return {{stem.substr(0, stem.size() - only_result.size()), true, ""}};
}

debug_tree::debug_tree(std::string_view json) {
  std::int64_t now = 0;
  std::vector<std::pair<std::string, std::int64_t>> running;
  const auto end_calls_from = [&](std::size_t depth) {
    for (; running.size() > depth; running.pop_back()) add_call(running.back().first, {running.back().second, ++now});
  };
  visit_json(json, [&](json_path path, const json_value& value) {
    if (path.empty() || value.is != json_value::kind::string) return;
    const std::size_t depth = depth_of(path);
    if (path.size() == 2 * depth + 1 && path.back() == "module_path") {
      end_calls_from(depth);
      running.emplace_back(value.text, ++now);
    } else if (names_a_file(path, value)) {
      written_file& file = files_[std::string(without_extension(value.text.substr(2)))];
      file = {++now, file.writes + 1};
    }
  });
  end_calls_from(0);
}

void debug_tree::add_call(const std::string& module, call moments) {
  calls_[module] = moments;
  const std::size_t last_part = module.rfind('.') + 1;
  if (const auto number = whole_number(module.substr(last_part)))
    lists_[module.substr(0, last_part)][*number] = moments;
}

std::optional<debug_tree::place> debug_tree::place_of(std::string_view stem) const {
  std::optional<std::vector<std::int64_t>> order = order_of(stem, 0);
  if (!order) return std::nullopt;
  const bool is_pruned = order->size() > 1;
  return place{std::move(*order), is_pruned};
}

std::optional<std::int64_t> debug_tree::moment_of(std::string_view stem) const {
  if (const auto file = files_.find(stem); file != files_.end()) return file->second.moment;
  const std::optional<debugger_name> name = split_debugger_name(stem);
  if (!name || !name->is_output) return std::nullopt;
  const auto called = calls_.find(name->module);
  if (called == calls_.end()) return std::nullopt;
  return called->second.end;
}

std::optional<std::vector<std::int64_t>> debug_tree::order_of(std::string_view stem, int depth) const {
  if (const std::optional<std::int64_t> moment = moment_of(stem)) return std::vector{*moment};
  if (depth == most_pruned_levels) return std::nullopt;
  for (std::size_t dot = stem.find('.'); dot != std::string_view::npos; dot = stem.find('.', dot + 1)) {
    const std::string_view list = stem.substr(0, dot + 1), rest = stem.substr(dot + 1);
    const std::size_t digits = leading_digits(rest);
    const std::optional<std::int64_t> layer = whole_number(rest.substr(0, digits));
    const auto kept = lists_.find(list);
    if (!layer || kept == lists_.end() || kept->second.contains(*layer)) continue;
    return order_in_layer(list, kept->second, *layer, rest.substr(digits), depth);
  }
  return std::nullopt;
}

/// A pruned layer goes between the kept ones by its number, and runs its modules as they do.
std::vector<std::int64_t> debug_tree::order_in_layer(std::string_view list, const numbered_calls& kept,
                                                     std::int64_t layer, std::string_view rest, int depth) const {
  const auto later = kept.upper_bound(layer);
  const auto earlier = later == kept.begin() ? kept.end() : std::prev(later);
  std::vector<std::int64_t> order{earlier != kept.end() ? earlier->second.end : later->second.begin - 1, layer};
  for (const auto model : {earlier, later}) {
    if (model == kept.end()) continue;
    auto inside = order_of(formatted("{}{}{}", list, model->first, rest), depth + 1);
    if (!inside) continue;
    inside->front() -= model->second.begin;
    order.insert(order.end(), inside->begin(), inside->end());
    return order;
  }
  order.push_back(std::numeric_limits<std::int64_t>::max());
  return order;
}

}  // namespace kernelscope::io
