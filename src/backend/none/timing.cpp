#include "backend/events.hpp"
#include "backend/none/absent.hpp"
#include "backend/timing_kernels.hpp"

namespace kernelscope::gpu {

event::event() { absent(); }
void event::destroy::operator()(void*) const noexcept {}
void event::record(stream) { absent(); }
bool event::is_done() const { absent(); }
void event::wait() const { absent(); }
double event::seconds_since(const event&) const { absent(); }
private_stream::private_stream() { absent(); }
void private_stream::destroy::operator()(void*) const noexcept {}
bool touches_capture(stream) { return false; }

void enqueue_gate(gate_flags*, std::int64_t, stream) { absent(); }
void enqueue_empty_kernel(stream) { absent(); }
double measure_empty_kernel() { absent(); }
void enqueue_sweep(void*, std::size_t, stream) { absent(); }
void enqueue_zero_fill(void*, std::size_t, stream) { absent(); }

}  // namespace kernelscope::gpu
