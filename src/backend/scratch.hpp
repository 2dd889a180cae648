#pragma once

#include <cstddef>

namespace kernelscope::gpu {

/// Pinned memory on loan from a pool, for kernels to write results into. Pinning takes far longer than a small kernel
/// and unpinning waits for the whole device, so blocks are kept for the life of the process. Wait for the stream before
/// the loan ends.
class scratch {
 public:
  explicit scratch(std::size_t bytes);
  ~scratch();
  scratch(const scratch&) = delete;
  scratch& operator=(const scratch&) = delete;

  template <class T = void>
  T* data() const {
    return static_cast<T*>(data_);
  }

 private:
  std::size_t bytes_;
  void* data_ = nullptr;
};

}  // namespace kernelscope::gpu
