#include "diff/graph/side_graph.hpp"

#include <algorithm>
#include <map>

#include "io/json.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::diagnose {
namespace {

std::optional<std::vector<std::size_t>> find_inputs(const stored_tensor& tensor, const name_map<std::size_t>& earlier) {
  const std::vector<std::string> names = list_attribute(tensor, io::trace_key::inputs);
  if (names.empty()) return std::nullopt;
  std::vector<std::size_t> places;
  for (const std::string& name : names) {
    const std::size_t* place = earlier.find(name);
    if (place == nullptr) return std::nullopt;
    if (std::ranges::count(places, *place) == 0) places.push_back(*place);
  }
  return places;
}

}  // namespace

std::vector<std::string> list_attribute(const stored_tensor& tensor, const char* key) {
  const auto found = tensor.attributes.find(key);
  if (found == tensor.attributes.end()) return {};
  return found->second.starts_with('[') ? io::parse_json_strings(found->second) : std::vector{found->second};
}

side_graph::side_graph(const tensor_set& set) : set_(&set) {
  const auto names_inputs = [](const stored_tensor& tensor) {
    return tensor.attributes.contains(io::trace_key::inputs);
  };
  if (std::ranges::none_of(set.tensors, names_inputs)) return;
  std::map<std::optional<int>, name_map<std::size_t>> earlier_in_rank;
  for (const stored_tensor& tensor : set.tensors) {
    name_map<std::size_t>& earlier = earlier_in_rank[tensor.rank];
    inputs_.push_back(find_inputs(tensor, earlier));
    earlier[tensor.name] = place_of(tensor);
  }
}

}  // namespace kernelscope::diagnose
