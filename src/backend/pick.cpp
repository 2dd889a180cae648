#include "backend/pick.hpp"

#include <algorithm>

#include "backend/gpu.hpp"
#include "backend/scratch.hpp"

namespace kernelscope {

std::vector<std::uint64_t> pick_codes(const tensor_view& tensor, const std::vector<std::int64_t>& offsets, stream on) {
  const layout source = collapse(tensor);
  std::vector<std::uint64_t> codes(offsets.size());
  if (!tensor.device().is_gpu()) {
    std::ranges::transform(offsets, codes.begin(), [&](std::int64_t offset) { return source.code_at_offset(offset); });
    return codes;
  }
  // One block of the pool's smallest size: a larger one would stay pinned for good.
  constexpr std::size_t batch = 1 << 15;
  const device_guard scope(tensor.device().index());
  const gpu::scratch pinned(batch * sizeof(std::int64_t));
  auto* slots = pinned.data<std::int64_t>();
  for (std::size_t done = 0; done < offsets.size(); done += batch) {
    const std::size_t count = std::min(batch, offsets.size() - done);
    std::copy_n(offsets.data() + done, count, slots);
    gpu::pick(source, slots, static_cast<int>(count), on);
    gpu::synchronize(on);
    std::copy_n(slots, count, codes.data() + done);
  }
  return codes;
}

}  // namespace kernelscope
