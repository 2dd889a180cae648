#pragma once

#include "diff/match/matching.hpp"

namespace kernelscope::diagnose::match {

/// Looks for an engine's own order of channels, in the first layers of each role that agrees with nothing.
void learn_channel_orders(matching& state);

}  // namespace kernelscope::diagnose::match
