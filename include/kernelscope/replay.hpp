#pragma once

// What the Python package needs for replay. It is in `detail`, and may change in any release.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "kernelscope/diff.hpp"

namespace kernelscope::detail {

/// One operation of a run, beside what the reference makes of the same inputs. The views have one shape and any dtypes,
/// and are all on the host or all on one GPU.
struct replay_step {
  /// The names, and how the two were paired. Names that differ only in their numbers share a role. The checker fills in
  /// the rest, and `precision` if it is empty.
  diff_tensor about;
  tensor_view expected, actual;
  /// Up to four results that a right implementation might give. Without any, only the rounding of `actual` is allowed.
  /// An element that is not finite in one of them has no single right value, and is set aside.
  std::vector<tensor_view> noise{};
  /// The same if a product with quantised weights quantises its inputs too. Empty if the step has no such product.
  std::vector<tensor_view> noise_with_quantised_inputs{};
  /// The format that the run computes in. A constant that is rounded to it gives a gain.
  dtype rounding = dtype::f32;
  /// Whether it multiplies by weights of an unknown format, so that quantisation could explain more noise.
  bool may_be_quantised = false;
  /// Whether the user gave its precision, so that no narrower format inside it is thought of.
  bool is_declared = false;
};

/// Judges a run one step at a time. It keeps statistics and the explanations of faults, and no tensor.
class step_checker {
 public:
  step_checker();
  ~step_checker();
  step_checker(const step_checker&) = delete;
  step_checker& operator=(const step_checker&) = delete;

  /// Waits for the stream. Returns whether the step is suspect: every fault is, but only `report` can tell a fault from
  /// noise that all layers show.
  bool check(const replay_step& step, stream on = {});
  /// How many steps there have been, which is the position of the next.
  std::int64_t size() const;
  /// A fault that a step's values do not show, such as a wrong weight.
  void add_fault(std::int64_t position, explanation how);
  /// With `to_settle`, a run without a fault is undecided.
  void add_note(diff_note note, const std::string& to_settle = {});

  /// Completes a report that has its paths, its unpaired tensors and `checked_share`. Throws if nothing was compared.
  diff_report report(diff_report begun = {}) const;

 private:
  struct state;
  std::unique_ptr<state> state_;
};

/// What a run holds of one tensor of the reference.
struct counterpart {
  /// `error` is that of the two traces as they are, and `precision` what the dtypes and the bits show.
  diff_tensor about;
  /// The `precision` and `weights` attributes of the run's tensors since the last ones that have a counterpart.
  std::vector<std::string> precisions, weights;
  /// What pairing found wrong with its shape or its ranks.
  std::vector<explanation> faults;
  bool has_values = false;
};

/// Pairs and aligns a run with a trace of the reference, as `diff` does, and gives its values the reference's layout.
class counterparts {
 public:
  /// `map` is the path of a file of rules, or empty.
  counterparts(const std::string& reference, const std::string& run, const std::string& map);
  ~counterparts();
  counterparts(const counterparts&) = delete;
  counterparts& operator=(const counterparts&) = delete;

  /// In the reference's order.
  const std::vector<counterpart>& all() const;
  /// The run's path and warnings, the unpaired tensors, and the notes on pairing.
  const diff_report& begun() const;
  /// Whether each side has tokens that the other was not fed.
  bool fed_other_tokens() const;
  /// Both arrays have the reference tensor's size. Elements that the run lacks are left as they are.
  void read(std::size_t index, double* values, bool* present) const;

 private:
  struct state;
  std::unique_ptr<state> state_;
};

}  // namespace kernelscope::detail
