#pragma once

#include <cstdint>
#include <vector>

#include "core/layout.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope {

/// Runs of consecutive elements of a tensor, as the rows of a matrix on the host. Nothing else leaves the device.
class copied_runs {
 public:
  /// The view is `ready_to_read`, and each run starts at a flat index and lies within it. Waits for the stream.
  copied_runs(const tensor_view& tensor, const std::vector<std::int64_t>& starts, std::int64_t length, stream on);

  tensor_view view() const;

 private:
  dtype type_;
  std::int64_t count_, length_;
  /// Every element starts on a byte, so packed ones lie some elements apart.
  int element_bytes_;
  std::vector<unsigned char> bytes_;
};

namespace gpu {
/// Enqueues a copy of `count` elements of the runs laid end to end, from `first` on. The pointers are to pinned memory.
void gather_runs(const layout& source, const std::int64_t* starts, std::int64_t length, std::int64_t first,
                 std::int64_t count, int element_bytes, void* destination, stream on);
}  // namespace gpu

}  // namespace kernelscope
