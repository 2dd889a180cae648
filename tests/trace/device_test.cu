#include <sys/wait.h>

#include <cmath>
#include <thread>

#include "kernelscope/narrow_float.hpp"
#include "support/expect_error.hpp"
#include "support/gpu.hpp"
#include "trace/trace_fixture.hpp"

namespace {

using ks::gpu::native_stream;

void must(ks::gpu::status result) { ks::gpu::check(result, "the test's own call"); }

__global__ void add_one(int* values, int count) {
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) ++values[i];
}

__global__ void wait_for(const volatile int* flag) {
  while (*flag == 0) {
  }
}

class own_stream {
 public:
  own_stream() { must(KS_GPU(StreamCreateWithFlags)(&handle, KS_GPU(StreamNonBlocking))); }
  ~own_stream() { static_cast<void>(KS_GPU(StreamDestroy)(handle)); }
  own_stream(const own_stream&) = delete;
  own_stream& operator=(const own_stream&) = delete;

  native_stream handle = nullptr;
};

class graph {
 public:
  template <class Enqueue>
  graph(native_stream on, Enqueue enqueue) : stream_(on) {
    KS_GPU(Graph_t) captured = nullptr;
    must(KS_GPU(StreamBeginCapture)(on, KS_GPU(StreamCaptureModeGlobal)));
    enqueue();
    must(KS_GPU(StreamEndCapture)(on, &captured));
    must(KS_GPU(GraphInstantiate)(&executable_, captured, nullptr, nullptr, 0));
    must(KS_GPU(GraphDestroy)(captured));
  }
  ~graph() { static_cast<void>(KS_GPU(GraphExecDestroy)(executable_)); }
  graph(const graph&) = delete;
  graph& operator=(const graph&) = delete;

  void replay(int times = 1) const {
    for (int i = 0; i < times; ++i) must(KS_GPU(GraphLaunch)(executable_, stream_));
  }

 private:
  native_stream stream_;
  KS_GPU(GraphExec_t) executable_ = nullptr;
};

/// Element i is i plus the number of times that it was advanced.
class ramp {
 public:
  explicit ramp(int count) : count_(count), values_(after(0)) {}

  std::vector<int> after(int advances) const {
    std::vector<int> values(count_);
    for (int i = 0; i < count_; ++i) values[i] = i + advances;
    return values;
  }

  void advance_and_trace(const std::string& name, native_stream on) const {
    add_one<<<32, 256, 0, on>>>(values_.data(), count_);
    KS_TRACE(name, ks::view(values_.data(), {count_}), on);
  }

 private:
  int count_;
  device_array<int> values_;
};

class device_trace : public gpu_test, public trace_sandbox {
 protected:
  device_trace() {
    set("KERNELSCOPE_TRACE_RING", "256K");
    GTEST_FLAG_SET(death_test_style, "threadsafe");
  }

  /// The trace holds the ramp after `first`, `first + 1`, ... advances, `count` times.
  void expect_ramps(const ramp& values, int first, int count, const std::string& name = "trace") const {
    const ks::tensor_set trace = read(name);
    ASSERT_EQ(trace.tensors.size(), static_cast<std::size_t>(count)) << warnings_in(trace);
    for (int i = 0; i < count; ++i) ASSERT_TRUE(values_of<int>(trace.tensors[i]) == values.after(first + i)) << i;
  }
};

int* pinned_flag() {
  auto* flag = static_cast<int*>(ks::gpu::allocate(ks::gpu::memory_kind::pinned, sizeof(int)));
  *flag = 0;
  return flag;
}

TEST_F(device_trace, keeps_every_dtype_and_layout) {
  const std::vector<unsigned char> bytes = noise(assorted_bytes);
  const device_array<unsigned char> on_device(bytes);
  {
    const ks::tracer tracer(folder());
    for (const ks::tensor_view& view : assorted_views(on_device.data())) KS_TRACE("x", view);
  }
  const ks::tensor_set trace = read();
  const std::vector<ks::tensor_view> expected = assorted_views(bytes.data());
  ASSERT_EQ(trace.tensors.size(), expected.size()) << warnings_in(trace);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(codes_of(trace.tensors[i].read().view) == codes_of(expected[i])) << i;
  }
}

TEST_F(device_trace, does_not_wait_and_keeps_host_tensors_in_their_place_unsanitized) {
  const own_stream on;
  const ramp values(100);
  volatile int* flag = pinned_flag();
  const std::vector<float> on_host = {1};
  {
    const ks::tracer tracer(folder());
    values.advance_and_trace("a", on.handle);
    wait_for<<<1, 1, 0, on.handle>>>(flag);
    values.advance_and_trace("b", on.handle);
    KS_TRACE("c", ks::view(on_host));
    values.advance_and_trace("d", on.handle);
    *flag = 1;
    const graph replayed(on.handle, [&] { values.advance_and_trace("e", on.handle); });
    replayed.replay();
    must(KS_GPU(StreamSynchronize)(on.handle));
    KS_TRACE("f", ks::view(on_host));
    replayed.replay();
  }
  EXPECT_EQ(names_in(read()), (names{"a", "b", "c", "d", "e", "f", "e#2"}));
}

TEST_F(device_trace, records_every_replay_and_counts_steps_in_the_graph) {
  const own_stream on;
  const ramp values(5000);
  {
    const ks::tracer tracer(folder());
    const graph step(on.handle, [&] {
      ks::trace_step(on.handle);
      for (const char* name : {"a", "b"}) values.advance_and_trace(name, on.handle);
    });
    step.replay(100);
  }
  expect_ramps(values, 1, 200);
  EXPECT_EQ(attribute(read().tensors.back(), "step"), "99");
  EXPECT_EQ(warnings_in(read()), "");
}

TEST_F(device_trace, chooses_steps_that_begin_outside_the_graph) {
  set("KERNELSCOPE_TRACE_STEPS", "3-4,7");
  const own_stream on;
  const ramp values(10);
  {
    const ks::tracer tracer(folder());
    const graph step(on.handle, [&] { values.advance_and_trace("a", on.handle); });
    for (int i = 0; i < 10; ++i) {
      ks::trace_step(on.handle);
      step.replay();
    }
  }
  const ks::tensor_set trace = read();
  ASSERT_EQ(trace.tensors.size(), 3U);
  EXPECT_EQ(attribute(trace.tensors[2], "step"), "7");
  EXPECT_EQ(values_of<int>(trace.tensors[2]), values.after(8));
}

TEST_F(device_trace, a_graph_outlives_its_tracer_and_serves_the_next) {
  const own_stream on;
  const ramp values(50000);
  ks::tracer first(folder("first"));
  const graph step(on.handle, [&] { values.advance_and_trace("a", on.handle); });
  step.replay(2);
  first.finish();
  step.replay(10);
  {
    const ks::tracer second(folder("second"));
    step.replay(3);
  }
  expect_ramps(values, 1, 2, "first");
  expect_ramps(values, 13, 3, "second");
}

TEST_F(device_trace, threads_and_streams_share_a_ring_smaller_than_their_tensors) {
  constexpr int threads = 12, rounds = 2;
  // 128 blocks each, so more than a card holds at once.
  const auto count_of = [](int thread) { return thread % 4 == 0 ? 1000 + thread : (thread == 1 ? 2 << 20 : 131000); };
  {
    const ks::tracer tracer(folder());
    std::vector<std::thread> workers;
    workers.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
      workers.emplace_back([=] {
        const own_stream on;
        const ramp values(count_of(thread));
        for (int round = 0; round < rounds; ++round) values.advance_and_trace(std::to_string(thread), on.handle);
        must(KS_GPU(StreamSynchronize)(on.handle));
      });
    }
    for (std::thread& worker : workers) worker.join();
  }
  const ks::tensor_set trace = read();
  EXPECT_EQ(warnings_in(trace), "");
  ASSERT_EQ(trace.tensors.size(), std::size_t{threads} * rounds);
  for (const ks::stored_tensor& tensor : trace.tensors) {
    const int round = tensor.name.find('#') == std::string::npos ? 1 : 2;
    EXPECT_TRUE(values_of<int>(tensor) == ramp(count_of(std::stoi(tensor.name))).after(round)) << tensor.name;
  }
}

TEST_F(device_trace, large_tensors_keep_their_order_among_small_ones) {
  set("KERNELSCOPE_TRACE_RING", "16M");
  const ramp small(100), large((6 << 20) + 3);
  const std::vector<float> on_host(1 << 20, 1);
  const own_stream on;
  {
    const ks::tracer tracer(folder());
    for (int round = 0; round < 2; ++round) {
      large.advance_and_trace("large", on.handle);
      small.advance_and_trace("small", on.handle);
    }
    must(KS_GPU(StreamSynchronize)(on.handle));
    KS_TRACE("host", ks::view(on_host));
  }
  const ks::tensor_set trace = read();
  ASSERT_EQ(names_in(trace), (names{"large", "small", "large#2", "small#2", "host"})) << warnings_in(trace);
  EXPECT_TRUE(values_of<int>(trace.tensors[0]) == large.after(1) && values_of<int>(trace.tensors[2]) == large.after(2));
  EXPECT_TRUE(values_of<float>(trace.tensors[4]) == on_host);
}

TEST_F(device_trace, replays_go_on_after_the_budget_is_spent) {
  set("KERNELSCOPE_TRACE_BUDGET", "1M");
  const own_stream on;
  const ramp values(100000);
  {
    const ks::tracer tracer(folder());
    graph(on.handle, [&] { values.advance_and_trace("a", on.handle); }).replay(60);
  }
  expect_ramps(values, 1, 2);
  EXPECT_WARNING(read(), "budget");
}

TEST_F(device_trace, watch_summaries_match_summarize) {
  set("KERNELSCOPE_TRACE_MODE", "watch");
  std::vector<unsigned char> bytes = noise(assorted_bytes);
  for (unsigned char& byte : bytes) byte &= 0x3F;  // Finite in every format.
  const device_array<unsigned char> on_device(bytes);
  {
    const ks::tracer tracer(folder());
    for (const ks::tensor_view& view : assorted_views(on_device.data())) KS_TRACE("x", view);
  }
  const ks::tensor_set trace = read();
  const std::vector<ks::tensor_view> views = assorted_views(bytes.data());
  ASSERT_EQ(trace.tensors.size(), views.size()) << warnings_in(trace);
  for (std::size_t i = 0; i < views.size(); ++i) {
    const ks::summary got = ks::io::stored_summary(trace.tensors[i]).value(), expected = ks::summarize(views[i]);
    EXPECT_EQ(got.finite_count, expected.finite_count) << i;
    EXPECT_EQ(got.zero_count, expected.zero_count) << i;
    EXPECT_EQ(double{got.min}, double{expected.min}) << i;
    EXPECT_EQ(double{got.max}, double{expected.max}) << i;
    EXPECT_NEAR(got.sum_of_squares, expected.sum_of_squares, 1e-5 * expected.sum_of_squares) << i;
  }
}

TEST_F(device_trace, watch_respects_valid_rows_on_the_device_and_keeps_the_first_nan) {
  set("KERNELSCOPE_TRACE_MODE", "watch");
  constexpr int rows = 40, width = 5000, bad_row = 29;
  std::vector<ks::bf16> values(rows * width, ks::bf16(2));
  values[bad_row * width + 7] = ks::bf16(NAN);
  const device_array<ks::bf16> on_device(values);
  const device_array<int> valid(std::vector<int>{0});
  const own_stream on;
  {
    const ks::tracer tracer(folder());
    const graph step(on.handle, [&] {
      ks::trace_step(on.handle);
      add_one<<<1, 1, 0, on.handle>>>(valid.data(), 1);
      KS_TRACE("x", ks::view(on_device.data(), {rows, width}), on.handle, {valid.data()});
    });
    step.replay(rows);
  }
  EXPECT_EQ(valid.to_host()[0], rows);
  const ks::tensor_set trace = read();
  ASSERT_EQ(trace.tensors.size(), bad_row + 1U);
  EXPECT_EQ(ks::io::stored_summary(trace.tensors[4]).value().sum, 2.0 * 5 * width);
  EXPECT_EQ(attribute(trace.tensors.back(), "valid_rows"), "30");
  EXPECT_TRUE(codes_of(trace.tensors.back().read().view) == codes_of(ks::view(values)));
  EXPECT_WARNING(trace, "found nan in x#30 at [29, 7]: row 29, step 29, rank 0");
}

TEST_F(device_trace, watch_keeps_a_small_tensor_past_the_limit) {
  set("KERNELSCOPE_TRACE_MODE", "watch");
  set("KERNELSCOPE_TRACE_LIMIT", "100");
  std::vector<float> values(3 * 333, -100);
  values.back() = -101;
  const device_array<float> on_device(values);
  {
    const ks::tracer tracer(folder());
    for (const int rows : {0, 2, 3, 1}) KS_TRACE("x", ks::view(on_device.data(), {3, 333}), {}, {rows});
  }
  const ks::tensor_set trace = read();
  ASSERT_EQ(trace.tensors.size(), 3U);
  EXPECT_EQ(ks::io::stored_summary(trace.tensors[0]).value().count, 0);
  EXPECT_EQ(ks::io::stored_summary(trace.tensors[1]).value().mean, -100);
  EXPECT_EQ(values_of<float>(trace.tensors[2]), values);
  EXPECT_EQ(attribute(trace.tensors[2], "alarm_index"), "[2, 332]");
}

TEST_F(device_trace, a_gpu_fault_keeps_all_that_came_before_unsanitized) {
  const auto trace_and_fault = [] {
    const ramp& values = *new ramp(5000);
    for (int i = 0; i < 50; ++i) values.advance_and_trace("a", nullptr);
    add_one<<<1, 1>>>(nullptr, 1);
    for (int i = 0; i < 3; ++i) values.advance_and_trace("too late", nullptr);
    static_cast<void>(KS_GPU(DeviceSynchronize)());
  };
  set("KERNELSCOPE_TRACE_RING", "64M");
  EXPECT_DEATH((new ks::tracer(folder("aborted")), trace_and_fault(), std::abort()), "");
  EXPECT_EXIT((new ks::tracer(folder("exited")), trace_and_fault(), std::exit(3)), testing::ExitedWithCode(3), "GPU 0");
  for (const char* name : {"aborted", "exited"}) {
    expect_ramps(ramp(5000), 1, 50, name);
    EXPECT_WARNING(read(name), "cut short");
    EXPECT_WARNING(read(name), "3 tensors lost");
  }
}

TEST_F(device_trace, exit_waits_for_work_in_flight_and_survives_fork_and_reset_unsanitized) {
  const auto trace_and_exit = [&](const char* name, bool reset) {
    set("KERNELSCOPE_TRACE", folder(name));
    const ramp& values = *new ramp(100000);
    for (int i = 0; i < 20; ++i) {
      values.advance_and_trace("a", nullptr);
      if (i == 10 && fork() == 0) _exit(ks::tracing() ? 1 : 0);
    }
    int status = 0;
    wait(&status);
    if (reset) must(KS_GPU(DeviceSynchronize)());
    if (reset) must(KS_GPU(DeviceReset)());
    std::exit(status == 0 ? 0 : 1);
  };
  EXPECT_EXIT(trace_and_exit("in flight", false), testing::ExitedWithCode(0), "");
  EXPECT_EXIT(trace_and_exit("reset", true), testing::ExitedWithCode(0), "");
  for (const char* name : {"in flight", "reset"}) {
    expect_ramps(ramp(100000), 1, 20, name);
    EXPECT_EQ(read(name).warnings.size(), 1U);
    EXPECT_WARNING(read(name), "was forked from it, and is not recorded");
  }
}

TEST_F(device_trace, exit_gives_up_on_a_kernel_that_never_ends_unsanitized) {
  const auto hang_and_exit = [&] {
    set("KERNELSCOPE_TRACE", folder());
    const ramp& values = *new ramp(100);
    values.advance_and_trace("a", nullptr);
    wait_for<<<1, 1>>>(pinned_flag());
    values.advance_and_trace("never", nullptr);
    alarm(14);
    std::exit(0);
  };
  EXPECT_EXIT(hang_and_exit(), testing::ExitedWithCode(0), "still busy");
  expect_ramps(ramp(100), 1, 1);
  EXPECT_WARNING(read(), "1 tensor lost");
}

TEST_F(device_trace, refuses_a_count_of_rows_that_it_cannot_read_in_time) {
  const own_stream on;
  const device_array<int> on_device(std::vector<int>{1});
  const int on_host = 1;
  ks::tracer tracer(folder());
  EXPECT_ERROR(ks::trace("x", ks::view(&on_host, {1}), {}, {on_device.data()}), "cannot be in device memory");
  const graph step(on.handle, [&] {
    KS_TRACE("x", ks::view(on_device.data(), {1}), on.handle);
    EXPECT_ERROR(ks::trace("x", ks::view(on_device.data(), {1}), on.handle, {&on_host}), "is in a graph");
  });
  EXPECT_EQ(tracer.finish().tensors, 0);
}

}  // namespace
