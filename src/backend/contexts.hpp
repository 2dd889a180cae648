#pragma once

#include <cstdint>
#include <functional>

#include "kernelscope/stream.hpp"

// What depends on the caller's contexts and graphs. A thread may have a device's primary context, a green one, one of
// its own making, or none. HIP has only devices.

namespace kernelscope::gpu {

/// Makes a device current, and returns what `leave_device` needs. A context that is on that device already stays.
int enter_device(int device);
/// Gives the thread back the context that it had, or none.
void leave_device(int previous) noexcept;

/// Whether work on the stream runs in the current device's primary context, or in a green one, which is a part of it.
bool is_of_primary_context(stream on);

/// Some GPUs can address plain host memory. If this thread uses one, waits for the stream, unless it is being captured.
/// Never starts the driver.
void wait_if_pageable_is_shared(stream on);

/// Tells an allocation from a later one at the same address. 0 if there is none at this one.
std::uint64_t allocation_id(const void* pointer);

/// For a stream that is being captured. Calls the function once the graph, its copies and its executables are destroyed
/// and have stopped running: on a thread of the driver, where it must not wait or use the GPU. HIP never calls it.
void when_graph_is_gone(stream on, const std::function<void()>& call);

}  // namespace kernelscope::gpu
