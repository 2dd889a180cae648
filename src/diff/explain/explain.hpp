#pragma once

#include "diff/explain/decoded_pair.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// The first pattern that fits, with all the evidence.
explanation explain(const decoded_pair& pair);

heat_map make_heat_map(const decoded_pair& pair);

}  // namespace kernelscope::diagnose
