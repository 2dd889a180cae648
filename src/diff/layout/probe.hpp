#pragma once

#include "diff/layout/arrangement.hpp"
#include "diff/layout/choose_layout.hpp"
#include "diff/layout/cuts.hpp"

namespace kernelscope::diagnose::match {

/// Tensors said to be the same. At most one side has several parts, and at most one has several steps.
struct tensor_group {
  std::vector<step_series> reference, run;

  bool is_fused() const { return reference.size() + run.size() > 2; }
  bool has_values() const {
    const auto is_summary = [](const step_series& steps) { return steps[0].source->is_summary; };
    return std::ranges::none_of(reference, is_summary) && std::ranges::none_of(run, is_summary);
  }
  bool run_is_whole() const { return run.size() == 1; }
  const step_series& whole() const { return run_is_whole() ? run[0] : reference[0]; }
  const std::vector<step_series>& parts() const { return run_is_whole() ? reference : run; }
  /// Without a cut, it is set against the whole.
  tensor_group part(const fusion_cut* cut, std::size_t index) const;

  /// For a group that is not fused. If neither side has steps, the run may be a single row of the reference.
  bool run_has_steps() const { return reference[0].size() == 1; }
  const piece& pass() const { return run_has_steps() ? reference[0][0] : run[0][0]; }
  const step_series& steps() const { return run_has_steps() ? run[0] : reference[0]; }
  /// The reference's piece and the run's.
  std::pair<piece, piece> step(const step_cut& cut, std::size_t index) const;
};

/// An arrangement with its key, shared by all pieces of the same shapes.
struct choice {
  arrangement how;
  std::string key;
};

/// Measures how alike tensors can be made to look, through each level of layout in turn: parts, steps, ranks, shapes.
class probe {
 public:
  explicit probe(bool exact) : exact_(exact) {}

  /// In the best layout. A fused group is as far apart as its worst part.
  sampled_distance best(const tensor_group& group);
  std::vector<sampled_distance> of_parts(const tensor_group& group, const fusion_cut& cut);

  /// They last as long as the probe.
  const std::vector<choice>& choices(const piece& reference, const piece& run, const declared_layout& declared = {});
  std::vector<step_cut> cuts_into_steps(const tensor_group& group) const;
  /// The two pieces of the first step in the most usual cut, or the whole ones.
  std::pair<piece, piece> first_step(const tensor_group& group) const;
  std::vector<layout_option> options(const tensor_group& group, const std::vector<fusion_cut>& cuts);
  std::vector<layout_option> options(const tensor_group& group, const std::vector<step_cut>& cuts);

  /// Looks for an order of channels in which the tensors agree. From then on, `best` tries it too.
  void learn_channel_order(const tensor_group& group);
  const std::vector<channel_order>& channel_orders() const { return orders_; }

  bool exact() const { return exact_; }
  open_tensors& files() { return files_; }

 private:
  sampled_distance best(const piece& reference, const piece& run);

  bool exact_;
  open_tensors files_;
  std::vector<channel_order> orders_;
  std::map<std::vector<std::int64_t>, std::vector<choice>> choices_;
};

}  // namespace kernelscope::diagnose::match
