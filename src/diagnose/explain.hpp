#pragma once

#include "diagnose/specimen.hpp"
#include "kernelscope/diff.hpp"

namespace kernelscope::diagnose {

/// The first pattern that fits, with all the evidence.
explanation explain(const specimen& pair);

heat_map make_heat_map(const specimen& pair);

}  // namespace kernelscope::diagnose
