#include "backend/gpu.hpp"
#include "backend/gpu/ring_block.cuh"
#include "backend/gpu/vendor.hpp"
#include "backend/ring/send_digest.hpp"
#include "backend/trace.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::gpu {

/// A variable of the module, not an allocation: after a device reset it comes back as zeros, which means off.
__device__ ring::control trace_control;

namespace {

constexpr unsigned block_threads = 256;
/// Enough to fill the bus. More would only take multiprocessors from other streams while the ring is full.
constexpr std::uint64_t most_snapshot_blocks = 128;
/// Each sends a record that the host must merge.
constexpr std::uint64_t most_digest_blocks = 1024;
/// A small tensor's digest is bound by latency. So in each block one warp claims while another computes, and there is
/// no second stage to merge.
constexpr unsigned warp = 32;
using small_block = ring_block<2 * warp, warp>;
using large_block = ring_block<block_threads>;
constexpr std::uint64_t most_small_blocks = 64;

/// The hardware's conversion, without the half header, which would double this file's compile time.
struct from_f16 {
  __device__ static float from(std::uint32_t code) {
#if defined(KS_BACKEND_HIP)
    return detail::bit_cast<_Float16>(static_cast<std::uint16_t>(code));
#else
    float value = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<std::uint16_t>(code)));
    return value;
#endif
  }
};

using f32_reader = ring::word_reader<32, ring::upper_bits_of_float<32>>;
using bf16_reader = ring::word_reader<16, ring::upper_bits_of_float<16>>;
using f16_reader = ring::word_reader<16, from_f16>;

template <bool Direct>
__global__ void __launch_bounds__(block_threads) snapshot_kernel(ring::job work, ring::chunking chunks) {
  ring::send_snapshot<Direct>(large_block{}, trace_control, work, chunks);
}

template <class Reader, class Block>
__global__ void __launch_bounds__(Block::threads) digest_kernel(ring::job work) {
  ring::send_digest<Reader, std::is_same_v<Block, small_block>>(Block{}, trace_control, work);
}

__global__ void direct_steps_kernel(std::int64_t count) { trace_control.direct_steps = count; }

__global__ void replayed_step_kernel() {
  if (trace_control.enabled == 0) return;
  large_block::store(trace_control.memory->replayed_steps, ++trace_control.replayed_steps);
}

unsigned blocks_for(std::uint64_t wanted, std::uint64_t most) {
  return static_cast<unsigned>(wanted < most ? wanted : most);
}

template <class Reader>
void launch_digest(const ring::job& work, stream on) {
  const std::uint64_t groups = ceil_div(work.source.size, Reader::width);
  const std::uint64_t warps = ceil_div(groups, warp);
  if (warps <= most_small_blocks) {
    digest_kernel<Reader, small_block><<<static_cast<unsigned>(warps), small_block::threads, 0, native(on)>>>(work);
  } else {
    const unsigned blocks = blocks_for(ceil_div(groups, block_threads), most_digest_blocks);
    digest_kernel<Reader, large_block><<<blocks, block_threads, 0, native(on)>>>(work);
  }
}

template <class... Kernels>
void load_kernels(Kernels... kernels) {
  KS_GPU(FuncAttributes) attributes;
  (check(KS_GPU(FuncGetAttributes)(&attributes, reinterpret_cast<const void*>(kernels)), "loading the trace kernels"),
   ...);
}

template <class... Readers>
void load_digest_kernels() {
  load_kernels(digest_kernel<Readers, small_block>..., digest_kernel<Readers, large_block>...);
}

}  // namespace

void* pin(void* memory, std::size_t bytes) {
  const relaxed_capture relaxed;
  check(KS_GPU(HostRegister)(memory, bytes, KS_GPU(HostRegisterMapped)), "pinning the trace's ring");
  void* address = nullptr;
  const status result = KS_GPU(HostGetDevicePointer)(&address, memory, 0);
  if (result != KS_GPU(Success)) unpin(memory);
  check(result, "mapping the trace's ring");
  return address;
}

void unpin(void* memory) noexcept {
  const relaxed_capture relaxed;
  static_cast<void>(KS_GPU(HostUnregister)(memory));
  static_cast<void>(KS_GPU(GetLastError)());
}

void synchronize_device() { check(KS_GPU(DeviceSynchronize)(), "waiting for the GPU"); }

void load_trace_kernels() {
  const relaxed_capture relaxed;
  load_kernels(snapshot_kernel<true>, snapshot_kernel<false>, direct_steps_kernel, replayed_step_kernel);
  load_digest_kernels<f32_reader, bf16_reader, f16_reader, ring::element_reader>();
}

void write_ring_control(std::size_t offset, const void* value, std::size_t bytes) {
  constexpr const char* action = "setting up the trace's ring";
  const relaxed_capture relaxed;
  native_stream own = nullptr;
  check(KS_GPU(StreamCreateWithFlags)(&own, KS_GPU(StreamNonBlocking)), action);
  status result = KS_GPU(MemcpyToSymbolAsync)(static_cast<const void*>(&trace_control), value, bytes, offset,
                                              KS_GPU(MemcpyHostToDevice), own);
  if (result == KS_GPU(Success)) result = KS_GPU(StreamSynchronize)(own);
  static_cast<void>(KS_GPU(StreamDestroy)(own));
  check(result, action);
}

void enqueue_snapshot(const ring::job& work, stream on) {
  const ring::chunking chunks = ring::chunking_for(work.bytes);
  const unsigned blocks = blocks_for(chunks.count(work.bytes), most_snapshot_blocks);
  const auto kernel = work.is_direct() ? snapshot_kernel<true> : snapshot_kernel<false>;
  kernel<<<blocks, block_threads, 0, native(on)>>>(work, chunks);
  check_launch("enqueuing a trace point");
}

void enqueue_digest(const ring::job& work, stream on) {
  const auto is_direct = [&](dtype type) { return work.source.type == type && work.is_direct(); };
  if (is_direct(dtype::f32)) {
    launch_digest<f32_reader>(work, on);
  } else if (is_direct(dtype::bf16)) {
    launch_digest<bf16_reader>(work, on);
  } else if (is_direct(dtype::f16)) {
    launch_digest<f16_reader>(work, on);
  } else {
    launch_digest<ring::element_reader>(work, on);
  }
  check_launch("enqueuing a trace point");
}

void enqueue_direct_steps(std::int64_t count, stream on) {
  direct_steps_kernel<<<1, 1, 0, native(on)>>>(count);
  check_launch("beginning a step");
}

void enqueue_replayed_step(stream on) {
  replayed_step_kernel<<<1, 1, 0, native(on)>>>();
  check_launch("beginning a step");
}

}  // namespace kernelscope::gpu
