#include "backend/nvtx.hpp"

namespace kernelscope::gpu {

void push_range(const char*) {}
void pop_range() {}
std::uint64_t start_range(const char*) { return 0; }
void end_range(std::uint64_t) {}

}  // namespace kernelscope::gpu
