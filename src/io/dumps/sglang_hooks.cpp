#include <algorithm>
#include <span>

#include "core/layout.hpp"
#include "core/text.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/not_compared.hpp"
#include "io/dumps/scanner.hpp"

// "TP0_PP0_Rank0_pid123/Pass00001.pt" is one dict. A hook on each innermost module puts its result there under the
// module's name, so a name stands where it first came and holds what came last. The dict is saved when the body of the
// model, "model", returns.

namespace kernelscope::io {
namespace {

constexpr char shared_module[] = "layers share this module, and SGLang's hooks keep only its last call of a pass";

std::optional<int> pass_of(std::string_view path) {
  name_scanner name(file_name(path));
  const std::optional<int> pass = name.number_after("Pass");
  return name.rest() == ".pt" ? pass : std::nullopt;
}

std::optional<placement> place_pass(std::string_view path) {
  const std::optional<int> pass = pass_of(path);
  if (!pass) return {};
  placement file{
      .order = {*pass}, .origin = std::string(parent_of(path)), .attributes = {{"step", std::to_string(*pass)}}};
  name_scanner process(file_name(file.origin));
  if (process.number_after("TP") && process.number_after("_PP")) file.rank = process.number_after("_Rank");
  if (!file.rank && !file.origin.empty()) return {};
  return file;
}

/// Whether it is "model", "model.0" or "model.pp_proxy_tensors.residual".
bool is_result_of(std::string_view body, std::string_view tensor) {
  name_scanner name(tensor);
  if (!name.accept(body)) return false;
  if (name.accept(".pp_proxy_tensors.")) return true;
  name.number_after(".");
  return name.rest().empty();
}

/// The body's own result and the logits come after the dict was saved, and so begin the next file. Returns how many.
std::ptrdiff_t count_earlier_results(const std::vector<stored_tensor>& tensors) {
  const std::string body = tensors[0].name.substr(0, tensors[0].name.find('.'));
  if (!is_result_of(body, tensors[0].name)) return 0;
  const auto inside_body = std::ranges::find_if(tensors, [&](const stored_tensor& tensor) {
    return tensor.name.starts_with(body + '.') && !is_result_of(body, tensor.name);
  });
  if (inside_body == tensors.end()) return 0;
  // An encoder of images may run between the logits and the body.
  const auto logits = std::ranges::find(tensors.begin(), inside_body, "logits_processor", &stored_tensor::name);
  return std::min(logits + 1 - tensors.begin(), inside_body - tensors.begin());
}

/// ".mlp.act_fn" for "model.layers.3.mlp.act_fn", and empty outside the layers.
std::string_view name_in_layer(std::string_view name) {
  for (std::size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.', dot + 1)) {
    const std::size_t end = dot + 1 + leading_digits(name.substr(dot + 1));
    if (end > dot + 1 && name.substr(end).starts_with('.')) return name.substr(end);
  }
  return {};
}

bool have_equal_bits(const stored_tensor& first, const stored_tensor& second) {
  if (first.type != second.type || first.shape != second.shape) return false;
  const loaded_tensor left = first.read(), right = second.read();
  if (left.view.size() == 0) return true;
  const layout a = collapse(left.view), b = collapse(right.view);
  for (std::int64_t index = 0; index < a.size; ++index) {
    if (a.code_at(index) != b.code_at(index)) return false;
  }
  return true;
}

/// The same without the number of a tuple's item.
std::string_view module_in_layer(const stored_tensor& tensor) {
  const std::string_view name = name_in_layer(tensor.name);
  return name.substr(0, name.find_last_not_of(".0123456789") + 1);
}

/// Layers take turns through their modules. But the first call of a shared module runs the hooks of all its layers, so
/// their names come in one run, with one value.
bool is_shared(std::span<const stored_tensor> run) {
  // If only one layer is dumped, nothing else shows it. SGLang keeps one rotary module for each setting.
  if (module_in_layer(run.front()).ends_with(".rotary_emb")) return true;
  const std::string_view last_item = name_in_layer(run.back().name);
  const auto in_first_layer =
      std::ranges::find_if(run, [&](const stored_tensor& tensor) { return name_in_layer(tensor.name) == last_item; });
  return &*in_first_layer != &run.back() && have_equal_bits(*in_first_layer, run.back());
}

/// Stretches of tensors that have the same module, in whatever layers.
std::vector<std::span<stored_tensor>> runs_in_layers(std::span<stored_tensor> tensors) {
  std::vector<std::span<stored_tensor>> runs;
  for (auto start = tensors.begin(); start != tensors.end();) {
    const std::string_view module = module_in_layer(*start);
    const auto end = std::find_if(start, tensors.end(),
                                  [&](const stored_tensor& tensor) { return module_in_layer(tensor) != module; });
    if (!module.empty()) runs.emplace_back(start, end);
    start = end;
  }
  return runs;
}

void mark_shared_modules(std::span<stored_tensor> tensors) {
  const std::vector<std::span<stored_tensor>> runs = runs_in_layers(tensors);
  // Layers of one module each come in one run too, and have equal bits once they are all NaN.
  if (runs.size() == 1) return;
  for (const std::span<stored_tensor> run : runs) {
    if (!is_shared(run)) continue;
    for (stored_tensor& tensor : run) tensor.attributes[not_compared_key] = shared_module;
  }
}

/// The hook adds the token ids and positions last.
void put_inputs_first(std::span<stored_tensor> tensors) {
  std::stable_partition(tensors.begin(), tensors.end(), [](const stored_tensor& tensor) {
    return tensor.name.find(".forward_batch_info.") != std::string::npos;
  });
}

}  // namespace

placements place_sglang_hooks(dump_folder& folder) {
  placements placed;
  for (const std::string& path : folder.paths) placed.push_back(place_pass(path));
  return placed;
}

void revise_sglang_pass(tensor_set& file) {
  const std::optional<int> pass = pass_of(file.path);
  if (!pass || !file.ordered || file.tensors.empty()) return;
  const auto own = file.tensors.begin() + (*pass > 0 ? count_earlier_results(file.tensors) : 0);
  for (auto tensor = file.tensors.begin(); tensor != file.tensors.end(); ++tensor) {
    tensor->attributes["step"] = std::to_string(tensor < own ? *pass - 1 : *pass);
  }
  mark_shared_modules({own, file.tensors.end()});
  put_inputs_first({own, file.tensors.end()});
}

}  // namespace kernelscope::io
