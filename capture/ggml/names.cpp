#include "names.hpp"

#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "core/format.hpp"

namespace kernelscope::ggml {
namespace {

/// Past this many operations after a stem, a number is easier to read.
constexpr int longest_chain = 3;

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

/// "blk.3.attn_q" for a node that reads "blk.3.attn_q.weight". Empty if it reads no weight that has a name.
std::string weight_stem(const vertex& node) {
  for (const vertex* source : node.sources) {
    if (source == nullptr) continue;
    const vertex& weight = source->origin();
    if (!weight.is_leaf() || weight.is_input() || weight.own_name.empty()) continue;
    const std::string& name = weight.own_name;
    return name.ends_with(".weight") || name.ends_with(".bias") ? name.substr(0, name.rfind('.')) : name;
  }
  return "";
}

/// A norm before its weight belongs with what follows. llama.cpp calls all of a layer's "norm".
std::string stem_of_norm(const vertex& node) {
  const vertex* scaled = node.only_reader();
  if (!node.op.ends_with("NORM") || scaled == nullptr || scaled->op != "MUL") return "";
  return scaled->own_name.empty() || scaled->own_name == node.own_name ? weight_stem(*scaled) : scaled->own_name;
}

/// For a quantised cache, llama.cpp attends in a rotated basis, and turns the result back by a product with an input.
/// That product takes the result's name, so that the name stands for the same values with any cache.
void move_name_past_rotation(vertex& product) {
  if (product.op != "MUL_MAT" || !product.sources[0]->is_input()) return;
  std::vector<vertex*> rotated{product.sources[1]};
  while (rotated.back()->is_view() || rotated.back()->is_copy()) rotated.push_back(rotated.back()->sources[0]);
  const vertex& first = *rotated.back();
  const bool is_attention = first.op == "FLASH_ATTN_EXT" || (first.op == "MUL_MAT" && first.sources[1]->has_keys);
  vertex* turned_back = product.is_chosen ? &product : product.only_reader();
  if (!is_attention || turned_back == nullptr) return;
  for (vertex* node : rotated) {
    if (node->own_name.empty()) continue;
    if (turned_back->own_name.empty()) turned_back->own_name = node->own_name;
    node->own_name += ".rotated";
  }
}

class namer {
 public:
  explicit namer(const graph& planned) : trails_(planned.vertices().size()) {}

  void reserve(const std::string& name) { taken_.insert(name); }

  /// In the order of execution.
  void visit(vertex& node) {
    trail& own = trails_[node.place];
    own = latest_trail(node);
    if (!node.is_chosen) return;
    if (node.name.empty()) node.name = new_name(node, own);
    own.name = node.name;
    if (node.is_leaf()) own.stem = node.name;
  }

 private:
  /// What a vertex passes on to the names of its readers.
  struct trail {
    std::string stem, name;
    int chain = 0;
  };

  trail latest_trail(const vertex& node) const {
    const vertex* latest = nullptr;
    for (const vertex* source : node.sources) {
      if (source == nullptr || trails_[source->place].name.empty()) continue;
      if (latest == nullptr || source->place > latest->place) latest = source;
    }
    return latest == nullptr ? trail{} : trails_[latest->place];
  }

  bool take(const std::string& name) { return taken_.insert(name).second; }

  std::string new_name(const vertex& node, trail& own) {
    std::string stem = stem_of_norm(node);
    const bool may_keep_name = stem.empty() && !node.own_name.empty();
    if (stem.empty()) stem = may_keep_name ? node.own_name : weight_stem(*node.maker);
    if (!stem.empty() && stem != own.stem) own = {.stem = stem};
    if (may_keep_name && take(stem)) return stem;

    const std::string op = node.is_leaf() ? "input" : lower_case(node.maker->op);
    std::string plain = own.stem.empty() ? op : own.stem + '.' + op;
    if (take(plain)) {
      own.chain = 1;
      return plain;
    }
    if (!own.stem.empty() && !own.name.empty() && own.chain < longest_chain && take(own.name + '.' + op)) {
      ++own.chain;
      return own.name + '.' + op;
    }
    own.chain = longest_chain;
    int& uses = uses_.try_emplace(plain, 1).first->second;
    while (!take(formatted("{}_{}", plain, ++uses))) {
    }
    return formatted("{}_{}", plain, uses);
  }

  std::vector<trail> trails_;
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> uses_;
};

}  // namespace

void name_vertices(graph& planned, const token_inputs& inputs) {
  namer names(planned);
  for (const auto& [input, name] : {std::pair{inputs.tokens, +tokens_name},
                                    {inputs.positions, positions_name},
                                    {inputs.output_rows, output_rows_name}}) {
    if (input == nullptr) continue;
    input->name = name;
    names.reserve(name);
  }
  names.reserve(output_positions_name);
  for (vertex& node : planned.vertices()) move_name_past_rotation(node);
  for (vertex& node : planned.vertices()) names.visit(node);
}

}  // namespace kernelscope::ggml
