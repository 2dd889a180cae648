#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "backend/gpu.hpp"
#include "backend/produce.hpp"
#include "kernelscope/buffer.hpp"

namespace kernelscope {

/// Runs one operation that writes a tensor: on the GPU if any of its tensors is there, and on the host otherwise.
class writer {
 public:
  /// Throws for a destination that cannot be written, or tensors on two GPUs.
  writer(const char* operation, const tensor_view& destination, std::initializer_list<tensor_view> inputs, stream on);

  /// The input, or a copy of it if it is out of the processor's reach or may be overwritten before it is read.
  tensor_view reach(const tensor_view& input);
  /// For an input of which each element is read only for the destination's element of the same index. That input may be
  /// the destination itself.
  tensor_view reach_elementwise(const tensor_view& input);

  void write(const elementwise_op& elements);

 private:
  const tensor_view& temporary(memory where, const tensor_view& like);
  bool is_reachable(const tensor_view& tensor) const;

  const char* operation_;
  tensor_view destination_;
  stream stream_;
  /// Set if the work is done on a GPU.
  std::optional<device_guard> gpu_;
  std::vector<buffer> temporaries_;
};

/// Throws unless each element of the view has memory of its own, which one thread can write without disturbing another.
void check_writable(const char* operation, const tensor_view& destination);

/// Whether the stretches of memory from the first to the last byte of each view meet.
bool may_overlap(const tensor_view& a, const tensor_view& b);

}  // namespace kernelscope
