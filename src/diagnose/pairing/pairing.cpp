#include "diagnose/pairing/pairing.hpp"

#include <unordered_map>

#include "core/format.hpp"

namespace kernelscope::diagnose {

const char* to_string(pair_method method) {
  constexpr const char* names[] = {"map", "name", "normalised_name", "values", "role", "order", "only_tensor"};
  return names[static_cast<int>(method)];
}

std::vector<int> ranks_holding(const tensor_pair& pair, const dims& begin, const dims& end) {
  if (pair.rank) return {*pair.rank};
  return pair.holders ? pair.holders(begin, end) : std::vector<int>();
}

pairing pair_tensors(const tensor_set& reference, const tensor_set& run, const pairing_options& /*options*/) {
  pairing result;
  result.order_is_guess = !run.ordered;
  std::unordered_map<std::string_view, const stored_tensor*> waiting;
  for (const stored_tensor& tensor : reference.tensors) waiting.emplace(tensor.name, &tensor);
  const bool single = reference.tensors.size() == 1 && run.tensors.size() == 1;
  for (const stored_tensor& tensor : run.tensors) {
    const auto found = single ? waiting.begin() : waiting.find(tensor.name);
    if (found == waiting.end()) {
      result.only_in_run.push_back({tensor.name, tensor.type, tensor.shape});
      continue;
    }
    const stored_tensor& expected = *found->second;
    waiting.erase(found);
    tensor_pair pair{.reference_name = expected.name,
                     .run_name = tensor.name,
                     .method = expected.name == tensor.name ? pair_method::name : pair_method::only_tensor,
                     .reference_shape = expected.shape,
                     .run_shape = tensor.shape,
                     .reference_type = expected.type,
                     .run_type = tensor.type,
                     .reference_attributes = expected.attributes,
                     .run_attributes = tensor.attributes,
                     .reference_stored = &expected,
                     .run_stored = &tensor,
                     .shape = expected.shape};
    if (expected.shape == tensor.shape) {
      pair.read = [&expected, &tensor] { return pair_values{expected.read(), tensor.read()}; };
    } else {
      pair.fault = {"mismatch", "shape", std::nullopt,
                    formatted("the run has shape {} and the reference {}", kernelscope::to_string(tensor.shape),
                              kernelscope::to_string(expected.shape))};
    }
    result.pairs.push_back(std::move(pair));
  }
  for (const stored_tensor& tensor : reference.tensors) {
    if (waiting.contains(tensor.name)) result.only_in_reference.push_back({tensor.name, tensor.type, tensor.shape});
  }
  return result;
}

}  // namespace kernelscope::diagnose
