#pragma once

#include <cstddef>
#include <cstdint>

#include "kernelscope/stream.hpp"

namespace kernelscope::gpu {

/// In pinned memory.
struct gate_flags {
  volatile int open;
  volatile int timed_out;
};

/// Holds the stream until the host sets `open`. After `most_clocks` it sets `timed_out` and lets go, since a host that
/// waits for the stream would never open it.
void enqueue_gate(gate_flags* flags, std::int64_t most_clocks, stream on);

void enqueue_empty_kernel(stream on);

/// The seconds that each takes in a graph of empty kernels, which run with no gap. On Hopper that is within 0.1 us of
/// what CUPTI gives for one. Runs on a stream of its own, and waits.
double measure_empty_kernel();

/// Reads device memory, to push everything else out of the caches. Writing would leave dirty lines, and the next kernel
/// would pay for their eviction. `bytes` is a multiple of 16.
void enqueue_sweep(void* data, std::size_t bytes, stream on);

void enqueue_zero_fill(void* data, std::size_t bytes, stream on);

}  // namespace kernelscope::gpu
