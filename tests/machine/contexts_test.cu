// Contexts other than a thread's primary one, and memory that the process did not get from cudaMalloc.

#if !defined(KS_BACKEND_HIP)
#include <cuda.h>
#include <dlfcn.h>

#include <atomic>
#include <thread>

#include "backend/contexts.hpp"
#include "kernel/fresh_process.hpp"
#include "kernelscope/benchmark.hpp"
#include "kernelscope/buffer.hpp"
#include "kernelscope/compare.hpp"
#include "kernelscope/convert.hpp"
#include "kernelscope/summarize.hpp"
#include "support/gpu.hpp"
#include "trace/trace_fixture.hpp"

namespace {

void must(cudaError_t result) { ks::gpu::check(result, "the test's own call"); }

/// The tests must start where there is no driver, so they do not link it.
template <class... Arguments>
void driver(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  must(static_cast<cudaError_t>(reinterpret_cast<CUresult (*)(Arguments...)>(function)(arguments...)));
}

CUcontext current_context() {
  CUcontext context = nullptr;
  driver("cuCtxGetCurrent", &context);
  return context;
}

bool has_primary_context() {
  unsigned flags = 0;
  int active = 0;
  driver("cuDevicePrimaryCtxGetState", 0, &flags, &active);
  return active != 0;
}

constexpr int count = 64;

/// Slowly, so that a reader that does not wait sees the old values.
__global__ void fill_late(float* out, float value) {
  for (const long long start = clock64(); clock64() - start < 10000000;) {
  }
  out[threadIdx.x] = value;
}

class contexts : public gpu_test, public trace_sandbox {
 protected:
  contexts() { set("KERNELSCOPE_TRACE_RING", "256K"); }

  /// Reads, writes and traces memory that a kernel on the stream is still writing.
  void use(float* values, cudaStream_t on, const std::string& name) const {
    CUcontext before = current_context();
    const ks::tensor_view tensor = ks::view(values, {count});
    fill_late<<<1, count, 0, on>>>(values, 1);
    EXPECT_EQ(ks::summarize(tensor, on).sum, count);
    fill_late<<<1, count, 0, on>>>(values, 2);
    const ks::buffer narrow(ks::memory::device, ks::dtype::bf16, {count});
    ks::convert(tensor, narrow, on);
    EXPECT_EQ(ks::summarize(narrow, on).sum, 2 * count);
    EXPECT_TRUE(ks::compare(tensor, narrow, on).ok());
    {
      const ks::tracer tracer(folder(name));
      fill_late<<<1, count, 0, on>>>(values, 3);
      KS_TRACE("x", tensor, on);
    }
    const ks::tensor_set trace = read(name);
    ASSERT_EQ(trace.tensors.size(), 1U) << warnings_in(trace);
    EXPECT_EQ(values_of<float>(trace.tensors[0]), std::vector<float>(count, 3));
    EXPECT_EQ(current_context(), before);
  }

  static void expect_timing(float* values, cudaStream_t on) {
    ks::benchmark_options options;
    options.max_seconds = 0.01;
    EXPECT_GT(ks::benchmark([&] { fill_late<<<1, count, 0, on>>>(values, 0); }, options, on).median, 1e-3);
  }

  static cudaGraph_t capture_point(float* values, float value, cudaStream_t on) {
    cudaGraph_t graph = nullptr;
    must(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
    fill_late<<<1, count, 0, on>>>(values, value);
    KS_TRACE("x" + std::to_string(static_cast<int>(value)), ks::view(values, {count}), on);
    must(cudaStreamEndCapture(on, &graph));
    return graph;
  }

  static void replay_once(cudaGraph_t graph, cudaStream_t on) {
    cudaGraphExec_t executable = nullptr;
    must(cudaGraphInstantiate(&executable, graph));
    must(cudaGraphDestroy(graph));
    must(cudaGraphLaunch(executable, on));
    must(cudaGraphExecDestroy(executable));
  }

  static cudaStream_t new_stream() {
    cudaStream_t made = nullptr;
    must(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
  }
};

TEST_F(contexts, a_context_of_the_callers_own_stays_current_and_may_be_destroyed) {
  for (const char* name : {"first", "second"}) {
    CUcontext own = nullptr;
    driver("cuCtxCreate_v2", &own, 0U, 0);
    {
      const device_array<float> values(count);
      cudaStream_t on = new_stream();
      use(values.data(), on, name);
      expect_timing(values.data(), on);
      ks::tracer tracer(folder(name + std::string("_graph")));
      replay_once(capture_point(values.data(), 1, on), on);
      must(cudaStreamSynchronize(on));
      EXPECT_NE(testing::PrintToString(tracer.finish().warnings).find("primary context"), std::string::npos);
    }
    driver("cuCtxDestroy_v2", own);
  }
  use(device_array<float>(count).data(), nullptr, "primary");
}

TEST_F(contexts, no_primary_context_is_made_beside_the_callers_own_unsanitized) {
  const auto job = [&] {
    CUcontext own = nullptr;
    driver("cuCtxCreate_v2", &own, 0U, 0);
    use(device_array<float>(count).data(), nullptr, "trace");
    return HasFailure() ? "failed" : has_primary_context() ? "made one" : "made none";
  };
  expect_in_fresh_process(job, "made none");
}

#if CUDA_VERSION >= 12050
TEST_F(contexts, a_green_context_serves_through_its_stream_or_as_the_current_one) {
  const device_array<float> values(count);
  CUdevResource whole{}, part{};
  unsigned parts = 1;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx green = nullptr;
  CUcontext as_context = nullptr;
  CUstream on = nullptr;
  driver("cuDeviceGetDevResource", 0, &whole, CU_DEV_RESOURCE_TYPE_SM);
  driver("cuDevSmResourceSplitByCount", &part, &parts, &whole, static_cast<CUdevResource*>(nullptr), 0U, 8U);
  driver("cuDevResourceGenerateDesc", &description, &part, 1U);
  driver("cuGreenCtxCreate", &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
  driver("cuGreenCtxStreamCreate", &on, green, CU_STREAM_NON_BLOCKING, 0);
  driver("cuCtxFromGreenCtx", &as_context, green);

  const auto use_with_graph = [&](const std::string& name) {
    use(values.data(), on, name);
    expect_timing(values.data(), on);
    {
      const ks::tracer tracer(folder(name + "_graph"));
      replay_once(capture_point(values.data(), 4, on), on);
    }
    EXPECT_EQ(names_in(read(name + "_graph")), names{"x4"}) << name;
  };
  use_with_graph("stream");
  driver("cuCtxPushCurrent_v2", as_context);
  use_with_graph("current");
  driver("cuCtxPopCurrent_v2", &as_context);
  driver("cuStreamDestroy_v2", on);
  driver("cuGreenCtxDestroy", green);
  use(values.data(), nullptr, "after");
}
#endif

/// Otherwise it would be left with that of GPU 0, whichever GPU the process uses.
TEST_F(contexts, a_thread_without_a_context_is_left_without) {
  ks::buffer on_device(ks::memory::device, ks::dtype::f32, {count}),
      pinned(ks::memory::pinned, ks::dtype::f32, {count});
  fill_late<<<1, count>>>(on_device.data<float>(), 1);
  ks::tracer tracer(folder());
  std::thread([&] {
    ks::convert(on_device, pinned);
    EXPECT_EQ(ks::summarize(pinned).sum, count);
    EXPECT_TRUE(ks::compare(pinned, on_device).ok());
    KS_TRACE("device", on_device);
    KS_TRACE("pinned", pinned);
    EXPECT_EQ(tracer.finish().warnings, names{});
    on_device = {};
    pinned = {};
    EXPECT_EQ(current_context(), nullptr);
  }).join();
}

TEST_F(contexts, memory_of_another_process_is_read_where_it_is_mapped_unsanitized) {
  constexpr const char* variable = "KERNELSCOPE_TEST_HANDLE";
  const device_array<float> exported(count);
  cudaIpcMemHandle_t handle{};
  if (std::getenv(variable) == nullptr) {
    must(cudaIpcGetMemHandle(&handle, exported.data()));
    std::string numbers;
    for (const char byte : handle.reserved) numbers += std::to_string(byte) + ' ';
    set(variable, numbers);
  }
  const auto job = [&] {
    char* text = std::getenv(variable);
    for (char& byte : handle.reserved) byte = static_cast<char>(std::strtol(text, &text, 10));
    void* mapped = nullptr;
    must(cudaIpcOpenMemHandle(&mapped, handle, cudaIpcMemLazyEnablePeerAccess));
    use(static_cast<float*>(mapped), nullptr, "trace");
    return HasFailure() ? "failed" : "used it";
  };
  expect_in_fresh_process(job, "used it");
  EXPECT_EQ(exported.to_host(), std::vector<float>(count, 3));
}

TEST_F(contexts, memory_from_a_pool_belongs_to_no_context) {
  float* values = nullptr;
  must(cudaMallocAsync(&values, count * sizeof(float), nullptr));
  use(values, nullptr, "trace");
  must(cudaFreeAsync(values, nullptr));
}

TEST_F(contexts, plain_host_memory_is_waited_for_only_where_the_gpu_can_write_it_unsanitized) {
  int can_address = 0;
  must(cudaDeviceGetAttribute(&can_address, cudaDevAttrPageableMemoryAccess, 0));
  std::vector<float> values(count);
  cudaStream_t on = new_stream();
  if (can_address != 0) use(values.data(), on, "trace");

  const device_array<float> elsewhere(count);
  for (int i = 0; i < 20; ++i) fill_late<<<1, count, 0, on>>>(elsewhere.data(), 0);
  ks::summarize(ks::view(values).on(ks::device::host()), on);
  EXPECT_EQ(cudaStreamQuery(on), cudaErrorNotReady);
  ks::summarize(ks::view(values), on);
  EXPECT_EQ(cudaStreamQuery(on), can_address != 0 ? cudaSuccess : cudaErrorNotReady);
  must(cudaStreamDestroy(on));
}

TEST_F(contexts, a_graph_is_gone_only_with_its_last_executable) {
  static std::atomic<bool> is_gone;
  const auto goes_within = [](int milliseconds) {
    for (int i = 0; i < milliseconds && !is_gone; ++i) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return is_gone.load();
  };
  const device_array<float> values(count);
  cudaStream_t on = new_stream();
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  must(cudaStreamBeginCapture(on, cudaStreamCaptureModeGlobal));
  fill_late<<<1, count, 0, on>>>(values.data(), 0);
  ks::gpu::when_graph_is_gone(on, [] { is_gone = true; });
  must(cudaStreamEndCapture(on, &graph));
  must(cudaGraphInstantiate(&executable, graph));
  must(cudaGraphDestroy(graph));
  EXPECT_FALSE(goes_within(50));
  must(cudaGraphExecDestroy(executable));
  EXPECT_TRUE(goes_within(5000));
  must(cudaStreamDestroy(on));
}

TEST_F(contexts, graphs_that_are_destroyed_or_updated_at_once_lose_no_tensor) {
  const device_array<float> values(count);
  cudaStream_t on = new_stream();
  names expected;
  {
    const ks::tracer tracer(folder());
    cudaGraphExec_t updated = nullptr;
    for (int i = 0; i < 12; ++i) {
      expected.push_back("x" + std::to_string(i));
      cudaGraph_t graph = capture_point(values.data(), static_cast<float>(i), on);
      if (i % 2 == 0) {
        replay_once(graph, on);
        continue;
      }
      cudaGraphExecUpdateResultInfo outcome{};
      must(updated == nullptr ? cudaGraphInstantiate(&updated, graph) : cudaGraphExecUpdate(updated, graph, &outcome));
      must(cudaGraphDestroy(graph));
      must(cudaGraphLaunch(updated, on));
    }
    must(cudaStreamSynchronize(on));
    must(cudaGraphLaunch(updated, on));
    expected.emplace_back("x11#2");
    must(cudaGraphExecDestroy(updated));
  }
  EXPECT_EQ(names_in(read()), expected);
  must(cudaStreamDestroy(on));
}

}  // namespace
#endif
