#pragma once

#include "backend/cpu/sweep/strip_sums.hpp"
#include "backend/cpu/sweep/task_tally.hpp"

namespace kernelscope::cpu {

using moment_tally = task_tally<sweep::moments, column_moments>;

void add_to_tally(const strip& elements, moment_tally& into);

/// The first sweep. It fills in the pair's summaries.
sweep::profile survey_rows(const sweep::weighed_pair& pair, const std::vector<sweep::slicing>& cuts,
                           const sweep::peak_grid& cells);

}  // namespace kernelscope::cpu
