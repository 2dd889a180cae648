#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "core/layout.hpp"
#include "kernelscope/devices.hpp"
#include "kernelscope/stream.hpp"

// Memory and streams, without vendor headers. backend/gpu/ implements the headers in this folder for CUDA and HIP, and
// backend/none/ for builds without a toolkit. A failed call throws `error`.

namespace kernelscope::gpu {

/// Why no GPU can be used; empty if one can. This starts the driver.
std::string unavailable_reason();

enum class memory_kind { pageable, pinned, device };

struct location {
  /// Managed memory counts as device memory.
  memory_kind kind = memory_kind::pageable;
  int device = -1;
};

/// Never starts the driver: until something else has, every pointer is pageable, and the process may still fork.
location locate(const void* pointer);

int current_device();
void set_current_device(int device);

/// Throws, with the reason, unless the process can see a device; or this one.
void require_a_device(const char* operation);
void require_device(const char* operation, int index);

/// Pinned memory is mapped: every device reaches it at its host address. Allocation is safe during a graph capture.
void* allocate(memory_kind kind, std::size_t bytes);
void release(memory_kind kind, void* pointer) noexcept;

/// Enqueues a copy between any two kinds of memory.
void copy(void* destination, const void* source, std::size_t bytes, stream on);
void synchronize(stream on);
bool is_capturing(stream on);

/// Enqueues a copy of `count` elements from flat index `first`, packed from bit 0, into device or pinned memory.
void gather(const layout& source, std::int64_t first, std::int64_t count, void* destination, stream on);

}  // namespace kernelscope::gpu
