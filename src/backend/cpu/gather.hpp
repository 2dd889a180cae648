#pragma once

#include <cstdint>

#include "core/layout.hpp"

namespace kernelscope::cpu {

/// Copies `count` elements from flat index `first`, packed from bit 0. The destination need not be aligned.
void gather(const layout& source, std::int64_t first, std::int64_t count, void* destination);

}  // namespace kernelscope::cpu
