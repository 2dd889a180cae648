#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backend/scratch.hpp"
#include "core/layout.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope {

/// Copies a tensor to the host piece by piece, so that no copy is the tensor's size.
class host_pieces {
 public:
  /// The view's device must be known. `longest` is in elements; a multiple of 8 keeps packed pieces on whole bytes.
  host_pieces(const tensor_view& tensor, std::int64_t longest, stream on);

  /// The piece that starts at a flat index, with one axis and no gaps. It is valid until the next call.
  tensor_view from(std::int64_t first);

 private:
  layout elements_;
  device where_;
  std::int64_t longest_;
  stream on_;
  std::optional<gpu::scratch> pinned_;
  std::vector<unsigned char> pageable_;
};

}  // namespace kernelscope
