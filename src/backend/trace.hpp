#pragma once

#include <cstddef>
#include <cstdint>

#include "backend/ring/job.hpp"
#include "kernelscope/stream.hpp"

// The kernels of trace points. Everything here acts on the current device, and is safe during a graph capture unless it
// says otherwise.

namespace kernelscope::gpu {

/// Pins the caller's memory, and returns the device's address for it. Unlike memory from `allocate`, it stays readable
/// if the program resets the device.
void* pin(void* memory, std::size_t bytes);
void unpin(void* memory) noexcept;

/// Waits for every stream, which spoils any capture under way.
void synchronize_device();

/// Loads the kernels now. A lazy load may wait for running kernels, and a trace point must not.
void load_trace_kernels();

/// Writes bytes of the device's `ring::control`, and waits for that alone.
void write_ring_control(std::size_t offset, const void* value, std::size_t bytes);

void enqueue_snapshot(const ring::job& work, stream on);
void enqueue_digest(const ring::job& work, stream on);

/// Tells the points in graphs how many steps were begun outside graphs.
void enqueue_direct_steps(std::int64_t count, stream on);
/// For a capture: begins a step at each replay.
void enqueue_replayed_step(stream on);

}  // namespace kernelscope::gpu
