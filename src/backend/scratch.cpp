#include "backend/scratch.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "backend/gpu.hpp"

namespace kernelscope::gpu {
namespace {

/// Large enough for every reduction's partial results, so that they all share one size of block.
constexpr std::size_t smallest_block = std::size_t{256} << 10;

struct pool {
  std::mutex mutex;
  std::multimap<std::size_t, void*> free_blocks;
};

pool& the_pool() {
  static pool& instance = *new pool;  // Never destroyed: the runtime may be gone by then.
  return instance;
}

}  // namespace

scratch::scratch(std::size_t bytes) : bytes_(std::bit_ceil(std::max(bytes, smallest_block))) {
  {
    const std::lock_guard lock(the_pool().mutex);
    if (auto block = the_pool().free_blocks.extract(bytes_)) data_ = block.mapped();
  }
  // cudaDeviceReset frees pinned memory behind the pool's back.
  if (data_ == nullptr || locate(data_).kind != memory_kind::pinned) data_ = allocate(memory_kind::pinned, bytes_);
}

scratch::~scratch() {
  const std::lock_guard lock(the_pool().mutex);
  the_pool().free_blocks.emplace(bytes_, data_);
}

}  // namespace kernelscope::gpu
