#pragma once

#include "diff/align/pairing.hpp"
#include "diff/measure/rows.hpp"

// A few errors far above the rest are usually a race. These are the ways in which noise makes them too.

namespace kernelscope::diagnose {

/// Whether each error above the noise is one that `input` has at the same place, as before an activation function.
bool carries_errors_of(const tensor_pair& pair, const tensor_pair& input, double noise);

/// The small elements with large errors whose row and channel both hold a massive value, here or in `input`, which
/// may be null. Such an element is what is left of terms of the massive size, and has their noise.
exclusion spikes_in_massive_channels(const tensor_pair& pair, const tensor_pair* input, double noise);

}  // namespace kernelscope::diagnose
