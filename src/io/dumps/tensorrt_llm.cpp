#include <limits>
#include <unordered_set>

#include "core/format.hpp"
#include "io/dumps/layout.hpp"
#include "io/dumps/not_compared.hpp"
#include "io/dumps/scanner.hpp"

// "rank0/1.LlamaModel-24.LlamaDecoderLayer-output.NAME.pt": the chain of modules that are running, each with its number
// among its parent's calls. After a module has run, the hook dumps its arguments again and then its results, all as
// "output", and names them in turn after the parameters of `forward`. So an output is a result only if no input has
// its name, and that name says nothing about it.

namespace kernelscope::io {
namespace {

/// A module's inputs come before its children, which are numbered from 1, and its outputs after them.
constexpr std::int64_t before_children = -1, after_children = std::numeric_limits<std::int64_t>::max();

struct module_tensor {
  std::string_view modules;
  bool is_output = false;
  std::string_view tensor;
};

std::optional<module_tensor> split_module_tensor(std::string_view path) {
  if (!path.ends_with(".pt") || !name_scanner(file_name(path)).number_after("")) return {};
  const std::string_view stem = without_extension(path);
  for (const std::string_view side : {"-input.", "-output."}) {
    const std::size_t at = stem.find(side, folder_of(path).size());
    if (at != std::string_view::npos)
      return module_tensor{stem.substr(0, at), side == "-output.", stem.substr(at + side.size())};
  }
  return {};
}

std::vector<std::int64_t> call_numbers(std::string_view chain) {
  std::vector<std::int64_t> numbers;
  for (std::size_t start = 0; start <= chain.size(); start = std::min(chain.find('-', start), chain.size()) + 1) {
    name_scanner link(chain.substr(start));
    if (const std::optional<int> number = link.number_after(""); number && link.accept(".")) numbers.push_back(*number);
  }
  return numbers;
}

/// `is_result` tells a result from an argument that is dumped again.
placement place_file(const module_tensor& parts, bool is_result) {
  const std::string_view chain = file_name(parts.modules);
  const char* side = "input";
  if (parts.is_output) side = is_result ? "output" : "input_after";
  placement file{.name = formatted("{}-{}.{}", chain, side, parts.tensor),
                 .order = call_numbers(chain),
                 .origin = std::string(parent_of(parts.modules))};
  file.rank = name_scanner(file_name(file.origin)).number_after("rank");

  file.order.push_back(parts.is_output ? after_children : before_children);
  // Results come first: an argument that was changed in place is most often the same tensor.
  file.order.push_back(is_result ? 0 : 1);
  file.order.push_back(name_scanner(parts.tensor).number_after("").value_or(-1));

  const bool is_unwritten_output = !parts.is_output && names_an_output(parts.tensor);
  const bool is_workspace = !is_result && names_a_workspace(parts.tensor);
  if (is_unwritten_output || is_workspace) file.attributes[not_compared_key] = holds_leftovers;
  return file;
}

}  // namespace

placements place_tensorrt_llm(dump_folder& folder) {
  const std::vector<std::string>& paths = folder.paths;
  const std::unordered_set<std::string_view> present(paths.begin(), paths.end());
  placements placed(paths.size());
  std::map<std::string_view, std::vector<std::size_t>> results;
  for (std::size_t index = 0; index < paths.size(); ++index) {
    const std::optional<module_tensor> parts = split_module_tensor(paths[index]);
    if (!parts || call_numbers(file_name(parts->modules)).empty()) continue;
    const bool is_result =
        parts->is_output && !present.contains(formatted("{}-input.{}.pt", parts->modules, parts->tensor));
    placed[index] = place_file(*parts, is_result);
    if (is_result) results[parts->modules].push_back(index);
  }
  for (const auto& [modules, files] : results) {
    if (files.size() == 1) placed[files[0]]->name = std::string(file_name(modules)) + "-output";
  }
  return placed;
}

}  // namespace kernelscope::io
