#include "backend/events.hpp"
#include "backend/gpu/vendor.hpp"
#include "backend/timing_kernels.hpp"

namespace kernelscope::gpu {
namespace {

constexpr int sweep_threads = 256;
/// Enough to fill every multiprocessor, so that each one's L1 is swept too.
constexpr int sweep_blocks_per_multiprocessor = 8;

__global__ void gate_kernel(gate_flags* flags, std::int64_t most_clocks) {
  const std::int64_t start = clock64();
  while (flags->open == 0) {
    if (clock64() - start > most_clocks) {
      flags->timed_out = 1;
      return;
    }
  }
}

__global__ void empty_kernel() {}

__global__ void sweep_kernel(uint4* data, std::size_t count) {
  unsigned seen = 0;
  const std::size_t step = std::size_t{gridDim.x} * sweep_threads;
  for (std::size_t i = std::size_t{blockIdx.x} * sweep_threads + threadIdx.x; i < count; i += step) {
    const uint4 value = data[i];
    seen |= value.x | value.y | value.z | value.w;
  }
  // Never true of zeros, but the compiler must keep the loads.
  if (seen != 0) data->x = seen;
}

class empty_kernel_graph {
 public:
  /// Built node by node: a capture would make another thread's wait for the device fail.
  explicit empty_kernel_graph(int length) {
    KS_GPU(Graph_t) graph = nullptr;
    check(KS_GPU(GraphCreate)(&graph, 0), "making a graph");
    void* no_arguments[1] = {};
    KS_GPU(KernelNodeParams) kernel{};
    kernel.func = reinterpret_cast<void*>(empty_kernel);
    kernel.gridDim = kernel.blockDim = dim3(1);
    kernel.kernelParams = no_arguments;
    status result = KS_GPU(Success);
    KS_GPU(GraphNode_t) node = nullptr;
    for (int i = 0; i < length && result == KS_GPU(Success); ++i) {
      const auto previous = node;
      result = KS_GPU(GraphAddKernelNode)(&node, graph, i == 0 ? nullptr : &previous, i == 0 ? 0 : 1, &kernel);
    }
#if defined(KS_BACKEND_HIP)
    if (result == hipSuccess) result = hipGraphInstantiate(&ready_, graph, nullptr, nullptr, 0);
#else
    if (result == cudaSuccess) result = cudaGraphInstantiateWithFlags(&ready_, graph, 0);
#endif
    static_cast<void>(KS_GPU(GraphDestroy)(graph));
    check(result, "preparing a graph of empty kernels");
  }
  ~empty_kernel_graph() { static_cast<void>(KS_GPU(GraphExecDestroy)(ready_)); }
  empty_kernel_graph(const empty_kernel_graph&) = delete;
  empty_kernel_graph& operator=(const empty_kernel_graph&) = delete;

  void launch(stream on) const { check(KS_GPU(GraphLaunch)(ready_, native(on)), "launching empty kernels"); }

 private:
  KS_GPU(GraphExec_t) ready_ = nullptr;
};

}  // namespace

double measure_empty_kernel() {
  // Long enough that the events' own cost adds about 10 ns to each.
  constexpr int length = 128, tries = 5;
  const relaxed_capture relaxed;
  const private_stream own;
  const empty_kernel_graph graph(length);
  event start, stop;
  double least = 0;
  for (int i = 0; i < tries; ++i) {
    graph.launch(own.get());  // Keeps the stream busy while the rest is enqueued.
    start.record(own.get());
    graph.launch(own.get());
    stop.record(own.get());
    stop.wait();
    const double seconds = stop.seconds_since(start) / length;
    if (i == 0 || seconds < least) least = seconds;
  }
  return least;
}

void enqueue_gate(gate_flags* flags, std::int64_t most_clocks, stream on) {
  gate_kernel<<<1, 1, 0, native(on)>>>(flags, most_clocks);
  check_launch("holding the stream");
}

void enqueue_empty_kernel(stream on) {
  empty_kernel<<<1, 1, 0, native(on)>>>();
  check_launch("launching an empty kernel");
}

void enqueue_sweep(void* data, std::size_t bytes, stream on) {
  const int blocks = multiprocessor_count() * sweep_blocks_per_multiprocessor;
  sweep_kernel<<<blocks, sweep_threads, 0, native(on)>>>(static_cast<uint4*>(data), bytes / sizeof(uint4));
  check_launch("emptying the L2 cache");
}

void enqueue_zero_fill(void* data, std::size_t bytes, stream on) {
  check(KS_GPU(MemsetAsync)(data, 0, bytes, native(on)), "filling memory");
}

}  // namespace kernelscope::gpu
