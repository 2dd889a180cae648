#pragma once

#include <cstddef>

#include "kernelscope/devices.hpp"

// What a driver does not say about its card.

namespace kernelscope::machine {

/// Corrects the facts that a driver gave.
device_facts with_known_quirks(device_facts given);

/// Of the largest cache before the memory.
std::size_t last_cache_bytes(const device_facts& facts);

}  // namespace kernelscope::machine
