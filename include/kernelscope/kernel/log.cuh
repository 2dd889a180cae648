#pragma once

#include <cstdint>

#include "kernelscope/kernel/log_record.hpp"
#include "kernelscope/kernel/thread.cuh"

/// `KS_LOG(writer, "row {} has sum {:.3f}", row, sum)` records one line. The format is a literal, and is checked at
/// compile time. Threads that the filter leaves out still evaluate the arguments, so these may hold shuffles.
#define KS_LOG(writer, ...) KS_DETAIL_LOG(writer, ::kernelscope::detail::this_thread(), __VA_ARGS__)

namespace kernelscope {

/// Whether the filter selects the calling thread.
__device__ inline bool is_selected(const thread_filter& filter) {
  return filter.selects(flat_block_id(), warp_id(), flat_thread_id());
}

namespace detail {

/// The same for all threads of a launch.
__device__ inline std::uint32_t launch_id() {
  std::uint64_t id = 0;
#if defined(__CUDA_ARCH__)
  asm("mov.u64 %0, %%gridid;" : "=l"(id));
#elif defined(__HIP_DEVICE_COMPILE__)
#if __has_builtin(__builtin_amdgcn_dispatch_id)
  id = __builtin_amdgcn_dispatch_id();
#endif
#endif
  return static_cast<std::uint32_t>(id);
}

__device__ inline record_origin this_thread() { return {flat_block_id(), warp_id(), flat_thread_id(), launch_id()}; }

}  // namespace detail
}  // namespace kernelscope
