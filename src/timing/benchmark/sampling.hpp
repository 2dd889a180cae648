#pragma once

#include <functional>

#include "timing/benchmark/stopwatch.hpp"

namespace kernelscope::benchmarking {

/// These leave the rates empty. `clock` gives seconds.
timing sample_until_stable(stopwatch& watch, const benchmark_options& options, const std::function<double()>& clock);
timing_pair sample_in_turn(stopwatch& baseline, stopwatch& candidate, const benchmark_options& options,
                           const std::function<double()>& clock);

}  // namespace kernelscope::benchmarking
