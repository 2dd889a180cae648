#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/name_table.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::diagnose {

/// The items of a list attribute, such as `inputs`. Text that is no JSON list is one item.
std::vector<std::string> list_attribute(const stored_tensor& tensor, const char* key);

/// What one trace says of which tensor feeds which. Tensors go by their place in the set.
class side_graph {
 public:
  /// The set must outlive the graph.
  explicit side_graph(const tensor_set& set);

  bool has_edges() const { return !inputs_.empty(); }
  const stored_tensor& at(std::size_t place) const { return set_->tensors[place]; }
  std::size_t size() const { return set_->tensors.size(); }
  std::size_t place_of(const stored_tensor& tensor) const { return &tensor - set_->tensors.data(); }
  /// All are earlier in the set. Null if the trace does not say, or names a tensor that it lacks.
  const std::vector<std::size_t>* inputs_of(std::size_t place) const {
    return has_edges() && inputs_[place] ? &*inputs_[place] : nullptr;
  }

 private:
  const tensor_set* set_;
  std::vector<std::optional<std::vector<std::size_t>>> inputs_;
};

}  // namespace kernelscope::diagnose
