#include "backend/gpu.hpp"

#include "backend/none/absent.hpp"

namespace kernelscope::gpu {

std::string unavailable_reason() { return absent_reason; }
location locate(const void*) { return {}; }
int current_device() { absent(); }
void set_current_device(int) { absent(); }
void* allocate(memory_kind, std::size_t) { absent(); }
void release(memory_kind, void*) noexcept {}
void copy(void*, const void*, std::size_t, stream) { absent(); }
void synchronize(stream) { absent(); }
bool is_capturing(stream) { return false; }
void gather(const layout&, std::int64_t, std::int64_t, void*, stream) { absent(); }

}  // namespace kernelscope::gpu
