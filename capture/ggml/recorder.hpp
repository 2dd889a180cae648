#pragma once

#include <memory>
#include <unordered_set>

#include "lineage.hpp"
#include "model_file.hpp"
#include "plan.hpp"
#include "print/switches.hpp"

namespace kernelscope::ggml {

/// Turns a process's graphs into trace points. For one thread at a time.
class recorder {
 public:
  recorder();

  /// Call this when the graph has its memory and its inputs, and before its first node runs. It records the inputs.
  void begin(const library& ggml, const opened_file* files, const compute_graph& given);

  /// The two halves of an eval callback.
  bool wants(const tensor& node);
  void take(const tensor& node);

 private:
  bool begins_step() const;
  bool is_wanted(const vertex& node) const;
  void note_model();
  void record_inputs();
  void record_output_positions(const tensor_view& positions, const tensor_view& rows);
  void record(const vertex& node, const tensor_view& values);
  /// Empty for a tensor without an axis of tokens.
  std::string_view positions_of(const vertex& node) const;
  dims shape_of(const vertex& node) const;
  /// Values on a device are copied to `staging`.
  tensor_view values_of(const vertex& node, std::vector<char>& staging) const;

  const name_set names_;
  const number_set steps_;
  model_files models_;
  lineage lineage_;
  std::vector<char> staging_;

  std::int64_t step_ = -1;
  bool step_has_tokens_ = false;
  std::unordered_set<std::string> names_in_step_, recorded_models_;

  const library* ggml_ = nullptr;
  std::unique_ptr<graph> graph_;
  token_inputs inputs_;
  std::string model_;
};

}  // namespace kernelscope::ggml
