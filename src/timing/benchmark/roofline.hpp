#pragma once

#include "kernelscope/benchmark.hpp"
#include "kernelscope/devices.hpp"

namespace kernelscope::benchmarking {

void add_rates(const work& per_call, timing& result);

/// Adds nothing but a warning unless the device has a known peak for each amount that is given.
void add_roofline(const work& per_call, const device_facts& device, timing& result);

}  // namespace kernelscope::benchmarking
