#include <chrono>
#include <thread>

#include "backend/scratch.hpp"
#include "kernelscope/benchmark.hpp"
#include "kernelscope/devices.hpp"
#include "kernelscope/profile.hpp"
#include "support/expect_error.hpp"
#include "support/gpu.hpp"

// A sanitizer makes launches block and kernels slow, so the tests that depend on either are named _unsanitized.

namespace {

/// Runs for at least this many clocks, unless `release` is set.
__global__ void spin_kernel(long long clocks, const volatile int* release) {
  const long long start = clock64();
  while (clock64() - start < clocks && (release == nullptr || *release == 0)) {
  }
}

class timing_gpu : public gpu_test {
 protected:
  void SetUp() override {
    gpu_test::SetUp();
    if (IsSkipped() || HasFailure()) return;
    ASSERT_GPU(KS_GPU(StreamCreateWithFlags)(&on, KS_GPU(StreamNonBlocking)));
    ASSERT_GPU(KS_GPU(StreamCreateWithFlags)(&other, KS_GPU(StreamNonBlocking)));
    spin(0, on);
    ASSERT_GPU(KS_GPU(DeviceSynchronize)());
    options.max_seconds = 0.1;
    ks::reset_profile();
  }
  void TearDown() override {
    if (on == nullptr) return;
    ASSERT_GPU(KS_GPU(DeviceSynchronize)());
    ASSERT_GPU(KS_GPU(StreamDestroy)(on));
    ASSERT_GPU(KS_GPU(StreamDestroy)(other));
  }

  static void spin(double seconds, ks::gpu::native_stream stream, const volatile int* release = nullptr) {
    spin_kernel<<<1, 1, 0, stream>>>(static_cast<long long>(seconds * ks::facts_of().clock_hz), release);
  }

  ks::gpu::native_stream on = nullptr, other = nullptr;
  ks::benchmark_options options;
};

bool warns(const std::vector<std::string>& warnings, const char* words) {
  for (const std::string& warning : warnings) {
    if (warning.find(words) != std::string::npos) return true;
  }
  return false;
}

TEST_F(timing_gpu, a_cold_benchmark_is_labelled_and_rated) {
  const device_array<char> data(1 << 20);
  options.per_call = {0, data.size()};
  const ks::timing result =
      ks::benchmark([&] { ASSERT_GPU(KS_GPU(MemsetAsync)(data.data(), 1, data.size(), on)); }, options, on);
  EXPECT_EQ(result.where, ks::device::gpu(0));
  EXPECT_EQ(result.cache, ks::cache_state::cold);
  EXPECT_EQ(result.bound_by, ks::roofline_side::memory);
  EXPECT_GT(result.roofline_share.value_or(0), 0);
  EXPECT_LT(result.roofline_share.value_or(1), 1);
}

TEST_F(timing_gpu, a_slow_host_is_left_out_unsanitized) {
  const auto late_launch = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    spin(100e-6, on);
  };
  const ks::timing result = ks::benchmark(late_launch, options, on);
  EXPECT_GT(result.median, 70e-6);
  EXPECT_LT(result.median, 1e-3);
  EXPECT_FALSE(warns(result.warnings, "launch cost"));
}

TEST_F(timing_gpu, a_callable_that_waits_gets_a_warning_and_no_hang) {
  const auto waits = [&] {
    spin(100e-6, on);
    ASSERT_GPU(KS_GPU(DeviceSynchronize)());
  };
  const ks::timing result = ks::benchmark(waits, options, on);
  EXPECT_TRUE(warns(result.warnings, "launch cost is included"));
  EXPECT_GT(result.median, 70e-6);
}

TEST_F(timing_gpu, work_on_another_stream_is_not_timed_as_nothing_unsanitized) {
  for (const ks::cache_state cache : {ks::cache_state::cold, ks::cache_state::warm}) {
    options.cache = cache;
    for (const double seconds : {0.0, 10e-6, 100e-6}) {
      SCOPED_TRACE(seconds);
      EXPECT_ERROR(ADD_FAILURE() << to_string(ks::benchmark([&] { spin(seconds, other); }, options, on)),
                   "enqueued nothing on the stream");
      ASSERT_GPU(KS_GPU(DeviceSynchronize)());
    }
  }
  const ks::timing result = ks::benchmark([&] { spin(0, other); }, options);
  EXPECT_TRUE(result.where.is_host());
  EXPECT_TRUE(warns(result.warnings, "timed on the CPU"));
}

TEST_F(timing_gpu, the_smallest_work_is_seen_unsanitized) {
  const device_array<char> data(8);
  const std::function<void()> calls[] = {
      [] { spin(0, nullptr); }, [&] { ASSERT_GPU(KS_GPU(MemsetAsync)(data.data(), 0, 4, nullptr)); },
      [&] { ASSERT_GPU(KS_GPU(MemcpyAsync)(data.data(), data.data() + 4, 4, KS_GPU(MemcpyDefault), nullptr)); }};
  for (const auto& call : calls) EXPECT_TRUE(ks::benchmark(call, options).where.is_gpu());
}

TEST_F(timing_gpu, an_exception_opens_the_gate_unsanitized) {
  // The stream is busy at the start of the first call, and after that only behind the gate.
  int busy = 0;
  const auto throws_when_held = [&] {
    if (KS_GPU(StreamQuery)(on) != KS_GPU(Success) && ++busy > 3) throw ks::error("mine", "passes through");
    spin(0, on);
  };
  EXPECT_ERROR(ks::benchmark(throws_when_held, options, on), "passes through");
  ASSERT_GPU(KS_GPU(StreamQuery)(on));
}

TEST_F(timing_gpu, a_pair_finds_a_known_ratio_unsanitized) {
  options.cache = ks::cache_state::warm;
  const ks::timing_pair pair = ks::benchmark_pair([&] { spin(600e-6, on); }, [&] { spin(200e-6, on); }, options, on);
  EXPECT_NEAR(pair.speedup, 3, 0.1);
  EXPECT_LT(pair.speedup_low, pair.speedup_high);
}

TEST_F(timing_gpu, scopes_time_the_stream_from_many_threads) {
  const auto steps = [](ks::gpu::native_stream stream) {
    for (int i = 0; i < 20; ++i) {
      KS_PROFILE("step", stream);
      KS_PROFILE_START("kernel", {5, 0}, stream);
      spin(200e-6, stream);
      KS_PROFILE_STOP("kernel");
    }
  };
  std::thread second(steps, other);
  steps(on);
  second.join();
  const ks::profile_report report = ks::collect_profile();
  ASSERT_EQ(report.rows.size(), 2U) << to_string(report);
  const ks::profile_row &step = report.rows[0], &kernel = report.rows[1];
  EXPECT_EQ(std::make_tuple(kernel.calls, kernel.depth, kernel.flops), std::make_tuple(40, 1, 200.0));
  EXPECT_EQ(kernel.where, ks::device::gpu(0));
  EXPECT_GT(kernel.total, 40 * 140e-6);
  EXPECT_GE(step.total, kernel.total);
  EXPECT_EQ(report.spans.size(), 160U);
}

TEST_F(timing_gpu, scopes_never_wait_for_the_stream_unsanitized) {
  const ks::gpu::scratch memory(sizeof(int));
  volatile int& release = *memory.data<volatile int>();
  release = 0;
  spin(5, on, &release);
  for (int i = 0; i < 100; ++i) {
    KS_PROFILE("held", on);
  }
  EXPECT_EQ(KS_GPU(StreamQuery)(on), KS_GPU(ErrorNotReady));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  const auto now = [] { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); };
  const std::int64_t released = now();
  release = 1;
  const ks::profile_report report = ks::collect_profile();
  const std::int64_t collected = now();
  EXPECT_EQ(report.rows.at(0).calls, 100);
  // On the timeline, the stream's spans stand where they ran and not where they were enqueued.
  for (const ks::profile_span& span : report.spans) {
    EXPECT_EQ(span.start_ns > released - 1'000'000, span.where.is_gpu());
    EXPECT_LT(span.end_ns, collected + 1'000'000);
  }
}

TEST_F(timing_gpu, a_capture_is_left_as_it_is_and_its_scopes_are_counted) {
  {
    KS_PROFILE("before", on);
  }
  KS_PROFILE_START("across", on);
  ASSERT_GPU(KS_GPU(StreamBeginCapture)(on, KS_GPU(StreamCaptureModeGlobal)));
  KS_PROFILE_STOP("across");
  {
    KS_PROFILE("captured", on);
    spin(0, on);
  }
  {
    KS_PROFILE("beside", other);
  }
  std::thread([&] { KS_PROFILE("beside", other); }).join();
  EXPECT_ERROR(ks::benchmark([] {}, on), "being captured");
  const ks::profile_report report = ks::collect_profile();
  KS_GPU(Graph_t) graph = nullptr;
  ASSERT_GPU(KS_GPU(StreamEndCapture)(on, &graph));
  std::size_t nodes = 0;
  ASSERT_GPU(KS_GPU(GraphGetNodes)(graph, nullptr, &nodes));
  ASSERT_GPU(KS_GPU(GraphDestroy)(graph));
  EXPECT_EQ(nodes, 1U);
  ASSERT_EQ(report.rows.size(), 4U);
  for (const ks::profile_row& row : report.rows) {
    EXPECT_EQ(row.calls, row.name == "before" ? 1 : row.name == "beside" ? 2 : 0) << to_string(report);
  }
  EXPECT_TRUE(warns(report.warnings, "2 calls not timed: the stream was being captured")) << to_string(report);
}

TEST_F(timing_gpu, a_long_run_keeps_every_call_unsanitized) {
  for (int i = 0; i < 40'000; ++i) {
    KS_PROFILE("kernel", on);
    spin(10e-6, on);
  }
  const ks::profile_report report = ks::collect_profile();
  EXPECT_EQ(report.rows.at(0).calls, 40'000) << to_string(report);
}

}  // namespace
