#include <set>

#include "core/format.hpp"
#include "io/dumps/debug_tree.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/scanner.hpp"
#include "io/refusal.hpp"

// The folder of `model_addition_debugger_context`: "Llama.model.norm_outputs.safetensors" holds one tensor, "data", and
// "Llama_debug_tree_FULL_TENSORS.json" beside it has the calls.

namespace kernelscope::io {
namespace {

constexpr std::string_view tree_ending = "_debug_tree_FULL_TENSORS.json";

std::string_view class_of(std::string_view module) { return module.substr(0, module.find('.')); }

/// As `record` names it, so that the two pair up. The class is left out, since a port has another.
std::string tensor_name(const debugger_name& file) {
  std::string name(file.module.substr(std::min(class_of(file.module).size() + 1, file.module.size())));
  if (name.empty()) {
    name = file.is_output ? "output" : "input";
  } else if (!file.is_output) {
    name += ":input";
  }
  return file.item.empty() || file.item == "0" ? name : formatted("{}:{}", name, file.item);
}

/// The files that one warning is about.
class file_tally {
 public:
  void add(std::string_view stem) {
    if (count_++ == 0) first_ = stem;
  }

  void warn(dump_folder& folder, std::string_view what) const {
    if (count_ == 0) return;
    folder.warnings.push_back(formatted("{}, such as {}: {}", counted(count_, "file"), quoted_excerpt(first_), what));
  }

 private:
  std::int64_t count_ = 0;
  std::string_view first_;
};

void place_model(const debug_tree& tree, const std::vector<std::size_t>& members, dump_folder& folder,
                 placements& placed) {
  file_tally pruned, unexplained, overwritten, missing;
  std::set<std::string_view> present;
  for (const std::size_t index : members) {
    const std::string_view stem = without_extension(file_name(folder.paths[index]));
    present.insert(stem);
    debug_tree::place place = tree.place_of(stem).value_or(debug_tree::place{});
    if (place.order.empty()) unexplained.add(stem);
    if (place.is_pruned) pruned.add(stem);
    placed[index] = {.name = tensor_name(*split_debugger_name(stem)), .order = std::move(place.order), .key = "data"};
  }
  for (const auto& [stem, file] : tree.files()) {
    if (file.writes > 1) overwritten.add(stem);
    if (!present.contains(stem)) missing.add(stem);
  }
  pruned.warn(folder,
              "pruned from the debugger's tree, so ordered like the layers that it kept; pass do_prune_layers=False");
  unexplained.warn(folder, "not in the debugger's tree, so put last; they were pruned, or are from an earlier pass");
  overwritten.warn(folder, "of modules that ran more than once; the debugger keeps only the last call");
  missing.warn(folder, "in the debugger's tree, but not in the folder");
}

}  // namespace

placements place_transformers(dump_folder& folder) {
  std::map<std::string, std::vector<std::size_t>> files_of_tree;
  for (std::size_t index = 0; index < folder.paths.size(); ++index) {
    const std::string_view path = folder.paths[index];
    const std::optional<debugger_name> name = split_debugger_name(without_extension(file_name(path)));
    if (!name || !path.ends_with(".safetensors")) continue;
    files_of_tree[formatted("{}{}{}", folder_of(path), class_of(name->module), tree_ending)].push_back(index);
  }

  placements placed(folder.paths.size());
  for (const auto& model : files_of_tree) {
    const std::optional<held_bytes> json = folder.read(model.first);
    if (!json) continue;
    place_model(within(model.first, [&] { return debug_tree(json->bytes); }), model.second, folder, placed);
    for (const std::size_t index : model.second) placed[index]->origin = model.first;
  }
  return placed;
}

void refuse_debugger_tree(std::string_view path) {
  if (!path.ends_with(tree_ending)) return;
  refuse("transformers' debugger keeps no values in {}; run it with use_repr=False, and name its folder",
         quoted_excerpt(file_name(path)));
}

}  // namespace kernelscope::io
