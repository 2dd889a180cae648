#pragma once

#include <functional>

#include "diff/measure/local_scale.hpp"
#include "diff/measure/statistics.hpp"

namespace kernelscope::diagnose {

/// One streaming pass, on several threads if the tensor is large. The result does not depend on their number.
measurement measure(const operands& pair);

/// Calls `visit(flat, error)` for each element of the rows that have a scaled error above `least`.
void visit_rough_rows(const operands& pair, double least, const std::function<void(std::int64_t, double)>& visit);

}  // namespace kernelscope::diagnose
