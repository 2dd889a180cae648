#pragma once

#include <functional>
#include <span>
#include <vector>

#include "diff/align/pairing.hpp"

namespace kernelscope::diagnose {

/// Calls `task` on all threads, until it has had each of the positions once. Small pairs come many at a time. Reading a
/// pair may copy it, so few of the large ones are in hand at once.
void for_each_batch(const std::vector<tensor_pair>& pairs, const std::vector<std::int64_t>& positions,
                    const std::function<void(std::span<const std::int64_t>)>& task);

}  // namespace kernelscope::diagnose
