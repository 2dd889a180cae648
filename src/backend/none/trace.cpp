#include "backend/trace.hpp"

#include "backend/none/absent.hpp"

namespace kernelscope::gpu {

void* pin(void*, std::size_t) { absent(); }
void unpin(void*) noexcept {}
void synchronize_device() { absent(); }
void load_trace_kernels() { absent(); }
void write_ring_control(std::size_t, const void*, std::size_t) { absent(); }
void enqueue_snapshot(const ring::job&, stream) { absent(); }
void enqueue_digest(const ring::job&, stream) { absent(); }
void enqueue_direct_steps(std::int64_t, stream) { absent(); }
void enqueue_replayed_step(stream) { absent(); }

}  // namespace kernelscope::gpu
