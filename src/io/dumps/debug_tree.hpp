#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kernelscope::io {

/// "Llama.model.norm_inputs_args_0": a file of transformers' model debugger, without its extension.
struct debugger_name {
  /// With the model's class in front.
  std::string_view module;
  bool is_output = false;
  /// Which argument or result: "0", "hidden_states", or nothing for the only result.
  std::string_view item;
};

std::optional<debugger_name> split_debugger_name(std::string_view stem);

/// The calls of one forward pass, from the debugger's CLASS_debug_tree_FULL_TENSORS.json.
class debug_tree {
 public:
  explicit debug_tree(std::string_view json);

  struct place {
    /// Compared element by element, this is the order in which the files were last written.
    std::vector<std::int64_t> order;
    /// The debugger keeps only the first and last layers in its tree, unless it is told otherwise.
    bool is_pruned = false;
  };
  /// Unset for a file that the pass does not explain.
  std::optional<place> place_of(std::string_view stem) const;

  struct written_file {
    std::int64_t moment = 0;
    /// A module that is called again writes over its files.
    int writes = 0;
  };
  /// By stem.
  const std::map<std::string, written_file, std::less<>>& files() const { return files_; }

 private:
  struct call {
    std::int64_t begin = 0, end = 0;
  };
  /// The calls of "layers.0", "layers.31" and so on.
  using numbered_calls = std::map<std::int64_t, call>;

  void add_call(const std::string& module, call moments);
  std::optional<std::int64_t> moment_of(std::string_view stem) const;
  std::optional<std::vector<std::int64_t>> order_of(std::string_view stem, int depth) const;
  std::vector<std::int64_t> order_in_layer(std::string_view list, const numbered_calls& kept, std::int64_t layer,
                                           std::string_view rest, int depth) const;

  std::map<std::string, written_file, std::less<>> files_;
  /// The last call of each module.
  std::map<std::string, call, std::less<>> calls_;
  /// By what comes before the number, with its dot.
  std::map<std::string, numbered_calls, std::less<>> lists_;
};

}  // namespace kernelscope::io
