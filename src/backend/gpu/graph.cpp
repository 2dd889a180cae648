#include "backend/graph.hpp"

#include <exception>

#include "backend/gpu/vendor.hpp"

namespace kernelscope::gpu {

captured_graph::captured_graph(stream on, const std::function<void()>& enqueue) {
  // Relaxed, so that a framework's allocator can still ask the driver for memory.
  check(KS_GPU(StreamBeginCapture)(native(on), KS_GPU(StreamCaptureModeRelaxed)), "starting a capture");
  std::exception_ptr thrown;
  try {
    enqueue();
  } catch (...) {
    thrown = std::current_exception();
  }
  KS_GPU(Graph_t) graph = nullptr;
  KS_GPU(GraphExec_t) ready = nullptr;
  status result = KS_GPU(StreamEndCapture)(native(on), &graph);
  if (result == KS_GPU(Success)) {
#if defined(KS_BACKEND_HIP)
    result = hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0);
#else
    result = cudaGraphInstantiateWithFlags(&ready, graph, cudaGraphInstantiateFlagAutoFreeOnLaunch);
#endif
    static_cast<void>(KS_GPU(GraphDestroy)(graph));
  }
  handle_.reset(ready);
  static_cast<void>(KS_GPU(GetLastError)());
  if (thrown) std::rethrow_exception(thrown);
  check(result, "capturing a graph");
}

void captured_graph::launch(stream on) const {
  check(KS_GPU(GraphLaunch)(static_cast<KS_GPU(GraphExec_t)>(handle_.get()), native(on)), "launching a graph");
}

void captured_graph::destroy::operator()(void* handle) const noexcept {
  static_cast<void>(KS_GPU(GraphExecDestroy)(static_cast<KS_GPU(GraphExec_t)>(handle)));
}

}  // namespace kernelscope::gpu
