#include "backend/nvtx.hpp"

#if defined(KS_BACKEND_CUDA)
#include <nvtx3/nvToolsExt.h>
#endif

namespace kernelscope::gpu {

#if defined(KS_BACKEND_CUDA)
void push_range(const char* name) { nvtxRangePushA(name); }
void pop_range() { nvtxRangePop(); }
std::uint64_t start_range(const char* name) { return nvtxRangeStartA(name); }
void end_range(std::uint64_t range) { nvtxRangeEnd(range); }
#else
void push_range(const char*) {}
void pop_range() {}
std::uint64_t start_range(const char*) { return 0; }
void end_range(std::uint64_t) {}
#endif

}  // namespace kernelscope::gpu
