// What trace points cost on the GPU. The traces go to a temporary folder, and need 3.3 GB there.

#include <cstdlib>
#include <functional>

#include "figure.hpp"
#include "full_trace.hpp"
#include "trace_decoder.cuh"

namespace ks = kernelscope;

namespace {

cudaStream_t stream;
std::string folder;

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double seconds_on_gpu(const std::function<void()>& enqueue) {
  cudaEvent_t start = nullptr, stop = nullptr;
  KS_CHECK(cudaEventCreate(&start));
  KS_CHECK(cudaEventCreate(&stop));
  KS_CHECK(cudaEventRecord(start, stream));
  enqueue();
  KS_CHECK(cudaEventRecord(stop, stream));
  KS_CHECK(cudaEventSynchronize(stop));
  float milliseconds = 0;
  KS_CHECK(cudaEventElapsedTime(&milliseconds, start, stop));
  KS_CHECK(cudaEventDestroy(start));
  KS_CHECK(cudaEventDestroy(stop));
  return milliseconds / 1e3;
}

cudaGraphExec_t capture(const std::function<void()>& enqueue) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  KS_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  enqueue();
  KS_CHECK(cudaStreamEndCapture(stream, &graph));
  KS_CHECK(cudaGraphInstantiate(&executable, graph));
  KS_CHECK(cudaGraphDestroy(graph));
  return executable;
}

double replay_seconds(cudaGraphExec_t graph, int replays) {
  const auto replay = [&] {
    for (int i = 0; i < replays; ++i) KS_CHECK(cudaGraphLaunch(graph, stream));
  };
  return seconds_on_gpu(replay) / replays;
}

ks::tracer start_trace(const char* mode, const char* ring) {
  setenv("KERNELSCOPE_TRACE_MODE", mode, 1);
  setenv("KERNELSCOPE_TRACE_RING", ring, 1);
  return ks::tracer(folder, {true});
}

/// A figure counts only if everything was recorded.
void finish(ks::tracer& tracer, std::int64_t expected) {
  const ks::trace_outcome outcome = tracer.finish();
  if (outcome.tensors == expected && outcome.warnings.empty()) return;
  throw std::runtime_error(outcome.warnings.empty() ? "tensors are missing from the trace" : outcome.warnings[0]);
}

__global__ void nothing() {}

void small_points(const decoder::bf16* values) {
  constexpr int points = 200, replays = 3, runs = 9;
  const auto per_node = [&](const std::function<void()>& enqueue) {
    const cudaGraphExec_t graph = capture([&] {
      for (int i = 0; i < points; ++i) enqueue();
    });
    std::vector<double> seconds(runs);
    for (double& run : seconds) run = replay_seconds(graph, replays);
    return median(seconds) / points * 1e6;
  };
  const double empty = per_node([] { nothing<<<1, 1, 0, stream>>>(); });
  for (const char* mode : {"full", "watch"}) {
    ks::tracer tracer = start_trace(mode, "128M");
    const double time = per_node([&] { KS_TRACE("x", ks::view(values, ks::dtype::bf16, {8192}), stream); });
    finish(tracer, points * replays * runs);
    report_figure(std::string("16 KiB trace point in a graph, ") + mode, time, "us", "an empty kernel", empty);
  }
}

void large_points(const decoder::bf16* values, std::size_t bytes) {
  constexpr int runs = 3;
  const ks::tensor_view tensor = ks::view(values, ks::dtype::bf16, {bytes / 2});
  const auto rate = [&](const std::vector<double>& seconds) {
    return static_cast<double>(bytes) / median(seconds) / 1e9;
  };
  void* pinned = nullptr;
  KS_CHECK(cudaMallocHost(&pinned, bytes));
  std::vector<double> copies, snapshots, summaries;
  for (int run = 0; run < runs; ++run) {
    copies.push_back(
        seconds_on_gpu([&] { KS_CHECK(cudaMemcpyAsync(pinned, values, bytes, cudaMemcpyDefault, stream)); }));
    for (const bool watch : {false, true}) {
      ks::tracer tracer = watch ? start_trace("watch", "128M") : start_trace("full", "2G");
      KS_TRACE("first use", tensor.slice(0, 0, 8), stream);
      (watch ? summaries : snapshots).push_back(seconds_on_gpu([&] { KS_TRACE("x", tensor, stream); }));
      finish(tracer, 2);
    }
  }
  full_trace::report("full trace of a 1B decoder, from the GPU", folder, reinterpret_cast<const char*>(values),
                     static_cast<const char*>(pinned), stream);
  KS_CHECK(cudaFreeHost(pinned));
  report_figure("1 GiB snapshot, while the ring has room", rate(snapshots), "GB/s", "a pinned copy", rate(copies));
  report_figure("1 GiB trace point, watch", rate(summaries), "GB/s");
}

void watched_decoder() {
  constexpr int replays = 10, runs = 15;
  const decoder::model model;
  const cudaGraphExec_t plain = capture([&] { model.enqueue_step(stream); });
  ks::tracer tracer = start_trace("watch", "128M");
  const cudaGraphExec_t watched = capture([&] { model.enqueue_step(stream); });
  std::vector<double> without, with;
  for (int run = 0; run < runs; ++run) {
    without.push_back(replay_seconds(plain, replays));
    with.push_back(replay_seconds(watched, replays));
  }
  finish(tracer, decoder::blocks * replays * runs);
  report_figure("1B decoder's step, watching each block", median(with) * 1e6, "us", "unwatched", median(without) * 1e6);
  report_figure("1B decoder, slowdown from watching", (median(with) / median(without) - 1) * 100, "%");
}

}  // namespace

int main() {
  const char* temporary = std::getenv("TMPDIR");
  folder = std::string(temporary != nullptr ? temporary : "/tmp") + "/kernelscope-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  int status = 0;
  try {
    constexpr std::size_t bytes = full_trace::source_bytes;
    decoder::bf16* values = nullptr;
    KS_CHECK(cudaStreamCreate(&stream));
    KS_CHECK(cudaMalloc(&values, bytes));
    decoder::randomize<<<1024, 256, 0, stream>>>(values, bytes / 2, 1, 0);
    small_points(values);
    watched_decoder();
    large_points(values, bytes);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%s\n", failure.what());
    status = 1;
  }
  return std::system(("rm -r '" + folder + "'").c_str()) == 0 ? status : 1;  // NOLINT(bugprone-command-processor)
}
