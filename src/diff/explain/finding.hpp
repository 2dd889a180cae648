#pragma once

#include <cstdint>
#include <vector>

#include "diff/measure/observe.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// Examines the values of the pair at a position, given the noise that would be no fault.
diff_fault examine(const std::vector<tensor_pair>& pairs, std::int64_t position, double noise,
                   const exclusion& excluded = {});

/// For a pair in which pairing has found a fault. With `noise`, its values are examined too.
diff_fault examine_structure(const std::vector<tensor_pair>& pairs, std::int64_t position, std::optional<double> noise);

}  // namespace kernelscope::diagnose
