#pragma once

#include <functional>

#include "diff/measure/local_scale.hpp"
#include "diff/measure/statistics.hpp"

namespace kernelscope::diagnose {

/// Told how many more elements have been read, possibly from several threads at once.
using element_counter = std::function<void(std::int64_t)>;

/// One streaming pass, on several threads if the tensor is large. The result does not depend on their number.
measurement measure(const operands& pair, const element_counter& count_read = {});

}  // namespace kernelscope::diagnose
