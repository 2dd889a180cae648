#include "backend/scratch.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "backend/contexts.hpp"
#include "backend/gpu.hpp"

namespace kernelscope::gpu {
namespace {

/// Large enough for every reduction's partial results, so that they all share one size of block.
constexpr std::size_t smallest_block = std::size_t{256} << 10;

struct pinned_block {
  void* data = nullptr;
  std::uint64_t id = 0;
};

struct pool {
  std::mutex mutex;
  std::multimap<std::size_t, pinned_block> free_blocks;
};

pool& the_pool() {
  static pool& instance = *new pool;  // Never destroyed: the runtime may be gone by then.
  return instance;
}

}  // namespace

scratch::scratch(std::size_t bytes) : bytes_(std::bit_ceil(std::max(bytes, smallest_block))) {
  pinned_block kept;
  {
    const std::lock_guard lock(the_pool().mutex);
    if (auto block = the_pool().free_blocks.extract(bytes_)) kept = block.mapped();
  }
  // A block goes with the context that it was made in, and the program may have been given its address since.
  const bool is_alive = kept.id != 0 && allocation_id(kept.data) == kept.id;
  data_ = is_alive ? kept.data : allocate(memory_kind::pinned, bytes_);
}

scratch::~scratch() {
  const pinned_block block{data_, allocation_id(data_)};
  const std::lock_guard lock(the_pool().mutex);
  the_pool().free_blocks.emplace(bytes_, block);
}

}  // namespace kernelscope::gpu
