#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kernelscope/load.hpp"
#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

using evidence_value = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>>;

/// How a tensor is wrong. Its text may hold users' names, unescaped.
struct explanation {
  /// transposed, permuted, shifted, scaled, offset, region, unwritten, nonfinite, clamped, sparse, diffuse or mismatch.
  std::string pattern;
  /// Sentences that state what the values show. The first describes the pattern.
  std::vector<std::string> measured;
  /// Sentences that suggest a cause. They may be wrong.
  std::vector<std::string> guesses;
  /// The figures behind `measured`, such as "factor" and "permutation".
  std::map<std::string, evidence_value> evidence;
};

/// Says how `run` differs from `reference`, once a comparison has failed; it passes no verdict itself. The views have
/// one shape and any dtypes. Two tensors on one device are read there, on the stream.
explanation explain(const tensor_view& reference, const tensor_view& run, stream on = {});

/// The pattern, then a line for each measurement and guess.
std::string to_string(const explanation& how);

/// A tensor reduced to a small grid. Each cell shows the element with the largest error among those that it covers.
struct heat_map {
  std::int64_t rows = 0, columns = 0;
  /// One entry for each cell, in row-major order. `element` is a flat index into the tensor.
  std::vector<std::int64_t> element;
  std::vector<double> reference, run;
  std::vector<float> error;
};

/// One compared pair.
struct diff_tensor {
  /// The run's name for it.
  std::string name;
  std::string reference_name;
  std::optional<int> rank;
  dims shape;
  dtype reference_type = dtype::f32;
  dtype run_type = dtype::f32;
  /// The format that its rounding was judged by: declared, inferred from the bits, or the coarser dtype.
  std::string precision;
  /// ok, fault, inherited (after a fault, and explained by it), diverged (a near-tie changed it) or unchecked.
  std::string status;
  /// The root mean square of each element's error over its local magnitude. NaN if nothing was measured.
  double error = 0;
  /// What rounding and the earlier tensors' noise would explain, in the same unit.
  double expected = 0;
  /// map, name, normalised_name, values, role, order or only_tensor.
  std::string paired_by;
  bool pairing_guessed = false;
  /// Why the two were paired and what was done to line them up; empty if there is nothing to say.
  std::string pairing_detail;
  /// The file and line of the trace point, if the trace has them.
  std::string source;
  /// The most error that its typical row may have, in the unit of `error`, and the names of what widened that.
  double limit = 0;
  std::vector<std::string> allowances{};
  /// What made it, as far as a trace says: the operation, the traced tensors that it read, and "NAME=FORMAT" for
  /// weights.
  std::string op{};
  std::vector<std::string> inputs{}, weights{};
};

/// A traced tensor on the way from the last good ones to a fault.
struct diff_node {
  std::string name, op;
  std::vector<std::string> weights;
  /// Places in the same path.
  std::vector<std::int64_t> inputs;
  /// Its place in `diff_report::tensors`, or -1 if the other side has no counterpart.
  std::int64_t position = -1;
};

struct diff_fault : explanation {
  std::string name;
  /// Its place in `diff_report::tensors`.
  std::int64_t position = 0;
  /// The rank at fault, if the fault lies within one rank of several.
  std::optional<int> rank;
  /// The last tensor before it that passed. Unset if there is none, so that the inputs themselves may differ.
  std::optional<std::string> last_good;
  /// Whether the error is so near the limit that rounding might be to blame.
  bool weak = false;
  /// How many later tensors inherit the error, up to the next fault.
  std::int64_t inherited = 0;
  heat_map map;
  /// The fault first, then what it was computed from, back to tensors that were compared. Empty without edges.
  std::vector<diff_node> path{};
};

/// Something that a person should know, and that is not a fault.
struct diff_note {
  /// noise_step, near_tie, precision, nonfinite, summaries, order, pairing or unchecked.
  std::string kind;
  /// The tensor that it is about; empty if it is about the whole run.
  std::string name;
  std::string text;
};

/// The smallest even error, as a share of a tensor's values, that would have been reported. It covers the tensors up to
/// the first fault, and is 0 if they were all compared exactly.
struct diff_sensitivity {
  double median = 0, worst = 0;
  std::string worst_name;
};

struct diff_report {
  std::string reference_path, run_path;
  bool exact = false;
  bool strict = false;
  /// Whether a trace says that it lacks tensors, as after a crash or at its disk budget.
  bool incomplete = false;
  /// In execution order.
  std::vector<diff_tensor> tensors;
  /// The first fault, then later suspects that it does not explain.
  std::vector<diff_fault> faults;
  std::vector<diff_note> notes;
  /// What the readers had to say: lost tensors, skipped files, a run that was cut short.
  std::vector<std::string> warnings;
  std::vector<std::string> only_in_reference, only_in_run;
  /// Tensors of which the other side has only some rows, as when it stopped after fewer decode steps.
  std::vector<std::string> partly_compared;

  diff_sensitivity sensitivity{};
  /// What would settle a verdict that is undecided. Empty for any other.
  std::string to_settle{};
  bool require_decided = false;
  /// Whether each tensor was judged on its own, as weights are, so that none inherits an error.
  bool independent = false;
  /// Of a replay, the share of the reference's operations that lead to a tensor which was compared.
  std::optional<double> checked_share{};

  /// ok, fault, or undecided: nothing is proven wrong, but a step in noise or a gap could hide a fault.
  const char* verdict() const {
    if (!faults.empty()) return "fault";
    return to_settle.empty() ? "ok" : "undecided";
  }
  const diff_fault* first_fault() const { return faults.empty() ? nullptr : &faults.front(); }
  bool ok() const {
    const bool whole = !incomplete && only_in_reference.empty() && only_in_run.empty() && partly_compared.empty();
    return faults.empty() && (whole || !strict) && (to_settle.empty() || !require_decided);
  }
};

struct diff_options {
  /// Any difference in value is a fault. NaN equals NaN.
  bool exact = false;
  /// Unpaired tensors or rows, and incomplete traces, fail the report too.
  bool strict = false;
  /// The path of a known-good run at the run's precision, whose errors set the limits. Empty for none.
  std::string baseline{};
  /// "FORMAT" or "GLOB=FORMAT": the coarsest format that goes into those tensors. The last match wins.
  std::vector<std::string> precision{};
  /// The path of a file of pairing rules. Empty for none.
  std::string map{};
  load_options load{};
  /// Called with a stage's name and its parts done and in all, possibly from several threads at once.
  std::function<void(std::string_view, std::int64_t, std::int64_t)> progress{};
  /// An undecided verdict fails the report too.
  bool require_decided = false;
};

/// Names the first tensor of `run` that is wrong by more than rounding explains. Throws if a file cannot be read, or if
/// there is nothing to compare.
diff_report diff(const std::string& reference, const std::string& run, const diff_options& options = {});
diff_report diff(const tensor_set& reference, const tensor_set& run, const diff_options& options = {});

/// For a terminal.
std::string to_string(const diff_report& report);
/// One object of strict JSON.
std::string to_json(const diff_report& report);
/// One page that needs no other file and no network.
std::string to_html(const diff_report& report);

}  // namespace kernelscope
