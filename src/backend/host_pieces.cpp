#include "backend/host_pieces.hpp"

#include <algorithm>

#include "backend/cpu/gather.hpp"
#include "backend/gpu.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope {

host_pieces::host_pieces(const tensor_view& tensor, std::int64_t longest, stream on)
    : elements_(collapse(tensor)), where_(tensor.device()), longest_(longest), on_(on) {
  const std::int64_t bytes = ceil_div(std::min(longest, elements_.size) * elements_.bits, 8);
  if (where_.is_gpu()) {
    const device_guard scope(where_.index());
    pinned_.emplace(bytes);
  } else {
    pageable_.resize(bytes);
  }
}

tensor_view host_pieces::from(std::int64_t first) {
  const std::int64_t count = std::min(longest_, elements_.size - first);
  void* const piece = pinned_ ? pinned_->data() : pageable_.data();
  if (pinned_) {
    const device_guard scope(where_.index());
    gpu::gather(elements_, first, count, piece, on_);
    gpu::synchronize(on_);
  } else {
    cpu::gather(elements_, first, count, piece);
  }
  return tensor_view(piece, elements_.type, {count}).on(device::host());
}

}  // namespace kernelscope
