#pragma once

#include "backend/gpu.hpp"
#include "kernelscope/view.hpp"

namespace kernelscope {

/// Where a view's memory is: what the view states, or else what the driver says. A view with no elements is pageable.
gpu::location locate(const tensor_view& tensor);

/// For a view that `locate` found pageable. Where a GPU can address such memory, waits for the stream, which may still
/// be writing there, unless the view states that it is on the host.
void wait_for_pageable(const tensor_view& tensor, stream on);

/// The view with its device filled in, for an operation that waits for a result. Such an operation cannot be part of a
/// graph, so this throws during a capture. For pinned memory it waits for the stream, which may still be writing there.
tensor_view ready_to_read(const char* operation, const tensor_view& tensor, stream on);

}  // namespace kernelscope
