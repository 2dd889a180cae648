#pragma once

#include <string>
#include <vector>

#include "diff/graph/lineage.hpp"
#include "diff/measure/closer_look.hpp"
#include "diff/verdict/verdict.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// Two sides, matched, aligned and measured: all that `judge` takes, and what a report needs to speak of it.
struct measured_run {
  pairing paired;
  /// One entry for each pair.
  std::vector<observation> seen;
  std::vector<expected_noise> noise;
  std::vector<const char*> precision_names;
  run_graph graph;
  /// Unset where the pairs do not come from two traces.
  std::optional<lineage> reference_lineage{}, run_lineage{};

  std::vector<excused_part> excused;
  /// About the declarations and the baseline.
  std::vector<diff_note> notes;
  std::vector<std::string> warnings;
};

/// The edges of the run, or of the reference if only that knows what made the pair. Null if neither does.
const lineage* lineage_of(const measured_run& run, std::int64_t position);

/// Both sets must outlive the result. Throws if nothing pairs up.
measured_run measure_run(const tensor_set& reference, const tensor_set& run, const diff_options& options);

}  // namespace kernelscope::diagnose
