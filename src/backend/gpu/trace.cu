#include "backend/gpu.hpp"
#include "backend/gpu/vendor.hpp"
#include "backend/ring/send.hpp"
#include "backend/trace.hpp"

namespace kernelscope::gpu {

/// A variable of the module, not an allocation: after a device reset it comes back as zeros, which means off.
__device__ ring::control trace_control;

namespace {

constexpr unsigned block_threads = 256;
/// Enough to fill the bus. More would only take multiprocessors from other streams while the ring is full.
constexpr std::uint64_t most_snapshot_blocks = 128;
/// Each sends a record that the host must merge.
constexpr std::uint64_t most_digest_blocks = 1024;

struct device_block {
  static constexpr unsigned threads = block_threads;
  /// Lanes that reduce together: a warp, or half of a wide one.
  static constexpr unsigned team = 32;

  __device__ unsigned index() const { return blockIdx.x; }
  __device__ unsigned count() const { return gridDim.x; }
  __device__ unsigned thread() const { return threadIdx.x; }

  /// A barrier must lie between two calls for one type, and `sum` and `flush` have one.
  template <class Value>
  __device__ Value share(const Value& value) const {
    __shared__ Value shared;
    if (threadIdx.x == 0) shared = value;
    __syncthreads();
    return shared;
  }

  __device__ std::uint64_t sum(std::uint64_t value) const {
    return reduce(value, [](std::uint64_t& into, std::uint64_t other) { into += other; });
  }

  template <class Digest>
  __device__ Digest merge(const Digest& value) const {
    return reduce(value, [](Digest& into, const Digest& other) { into.merge(other); });
  }

  __device__ void flush() const {
    __syncthreads();
    if (threadIdx.x == 0) __threadfence_system();
  }

  __device__ static std::uint64_t add(std::uint64_t& target, std::uint64_t amount) {
    return atomicAdd(reinterpret_cast<unsigned long long*>(&target), static_cast<unsigned long long>(amount));
  }
  __device__ static std::uint64_t load(const volatile std::uint64_t& source) { return source; }
  __device__ static void store(volatile std::uint64_t& target, std::uint64_t value) { target = value; }

  __device__ static void pause() {
#if defined(__HIP_DEVICE_COMPILE__)
    __builtin_amdgcn_s_sleep(127);
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
    __nanosleep(5000);
#endif
  }

 private:
  template <class Value>
  struct bits_of {
    unsigned words[sizeof(Value) / sizeof(unsigned)];
  };

  template <unsigned Lanes, class Value, class Merge>
  __device__ static void reduce_lanes(Value& value, Merge merge) {
    for (unsigned distance = Lanes / 2; distance > 0; distance /= 2) {
      auto bits = detail::bit_cast<bits_of<Value>>(value);
      for (unsigned& word : bits.words) {
#if defined(KS_BACKEND_HIP)
        word = __shfl_xor(word, static_cast<int>(distance));
#else
        word = __shfl_xor_sync(~0U, word, static_cast<int>(distance));
#endif
      }
      merge(value, detail::bit_cast<Value>(bits));
    }
  }

  template <class Value, class Merge>
  __device__ static Value reduce(Value value, Merge merge) {
    constexpr unsigned teams = threads / team;
    __shared__ bits_of<Value> partials[teams];
    reduce_lanes<team>(value, merge);
    if (threadIdx.x % team == 0) partials[threadIdx.x / team] = detail::bit_cast<bits_of<Value>>(value);
    __syncthreads();
    if (threadIdx.x < team) {
      value = detail::bit_cast<Value>(partials[threadIdx.x % teams]);
      reduce_lanes<teams>(value, merge);
    }
    return value;
  }
};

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
  ring::send_snapshot<Direct>(device_block{}, trace_control, work, chunks);
}

template <class Reader>
__global__ void __launch_bounds__(block_threads) digest_kernel(ring::job work) {
  ring::send_digest<Reader>(device_block{}, trace_control, work);
}

__global__ void direct_steps_kernel(std::int64_t count) { trace_control.direct_steps = count; }

__global__ void replayed_step_kernel() {
  if (trace_control.enabled == 0) return;
  device_block::store(trace_control.memory->replayed_steps, ++trace_control.replayed_steps);
}

unsigned blocks_for(std::uint64_t wanted, std::uint64_t most) {
  return static_cast<unsigned>(wanted < most ? wanted : most);
}

template <class Reader>
void launch_digest(const ring::job& work, stream on) {
  constexpr std::int64_t block_elements = std::int64_t{block_threads} * Reader::width;
  const unsigned blocks = blocks_for((work.source.size + block_elements - 1) / block_elements, most_digest_blocks);
  digest_kernel<Reader><<<blocks, block_threads, 0, native(on)>>>(work);
}

template <class... Kernels>
void load_kernels(Kernels... kernels) {
  KS_GPU(FuncAttributes) attributes;
  (check(KS_GPU(FuncGetAttributes)(&attributes, reinterpret_cast<const void*>(kernels)), "loading the trace kernels"),
   ...);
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
  load_kernels(snapshot_kernel<true>, snapshot_kernel<false>, digest_kernel<f32_reader>, digest_kernel<bf16_reader>,
               digest_kernel<f16_reader>, digest_kernel<ring::element_reader>, direct_steps_kernel,
               replayed_step_kernel);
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
