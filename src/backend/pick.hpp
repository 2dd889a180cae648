#pragma once

#include <cstdint>
#include <vector>

#include "core/layout.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope {

/// The codes at these distances, in elements, from the start of a view that is `ready_to_read`. Nothing else leaves the
/// device. Waits for the stream.
std::vector<std::uint64_t> pick_codes(const tensor_view& tensor, const std::vector<std::int64_t>& offsets, stream on);

namespace gpu {
/// Enqueues replacing each offset in `slots`, which is pinned memory, by the code found there.
void pick(const layout& source, std::int64_t* slots, int count, stream on);
}  // namespace gpu

}  // namespace kernelscope
