#include "backend/copied_runs.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/cpu/gather.hpp"
#include "backend/gpu.hpp"
#include "backend/scratch.hpp"

namespace kernelscope {
namespace {

void copy_runs_from_device(const layout& source, const std::vector<std::int64_t>& starts, std::int64_t length,
                           int element_bytes, unsigned char* out, stream on) {
  // The block stays pinned for good.
  constexpr std::int64_t piece_bytes = 1 << 20;
  const gpu::scratch pinned_starts(starts.size() * sizeof(std::int64_t)), piece(piece_bytes);
  std::ranges::copy(starts, pinned_starts.data<std::int64_t>());
  const std::int64_t total = std::ssize(starts) * length, most = piece_bytes / element_bytes;
  for (std::int64_t first = 0; first < total; first += most) {
    const std::int64_t count = std::min(most, total - first);
    gpu::gather_runs(source, pinned_starts.data<std::int64_t>(), length, first, count, element_bytes, piece.data(), on);
    gpu::synchronize(on);
    std::memcpy(out + first * element_bytes, piece.data(), count * element_bytes);
  }
}

}  // namespace

copied_runs::copied_runs(const tensor_view& tensor, const std::vector<std::int64_t>& starts, std::int64_t length,
                         stream on)
    : type_(tensor.type()),
      count_(std::ssize(starts)),
      length_(length),
      element_bytes_(std::lcm(info(type_).bits, 8) / 8),
      bytes_(count_ * length * element_bytes_) {
  const layout source = collapse(tensor);
  if (tensor.device().is_gpu()) {
    const device_guard scope(tensor.device().index());
    copy_runs_from_device(source, starts, length, element_bytes_, bytes_.data(), on);
    return;
  }
  for (std::int64_t run = 0; run < count_; ++run) {
    unsigned char* const out = bytes_.data() + run * length * element_bytes_;
    if (source.bits >= 8) {
      cpu::gather(source, starts[run], length, out);
      continue;
    }
    for (std::int64_t i = 0; i < length; ++i) out[i * element_bytes_] = source.code_at(starts[run] + i);
  }
}

tensor_view copied_runs::view() const {
  const std::int64_t step = element_bytes_ * 8 / info(type_).bits;
  return tensor_view(bytes_.data(), type_, {count_, length_}, {length_ * step, step}).on(device::host());
}

}  // namespace kernelscope
