#include <algorithm>
#include <sstream>

#include "kernel/fresh_process.hpp"
#include "kernel/vendor_types.cuh"
#include "kernelscope/kernel.cuh"
#include "kernelscope/kernel_log.hpp"
#include "support/expect_error.hpp"
#include "support/gpu.hpp"

#if !defined(__HIP__)
#include <cuda_fp4.h>
#endif

namespace {

using printing = gpu_test;

std::string start(std::uint64_t block, int thread) {
  return "[block " + std::to_string(block) + " thread " + std::to_string(thread) + "] ";
}

template <class Launch>
std::string printed(Launch launch) {
  testing::internal::CaptureStdout();
  launch();
  EXPECT_EQ(KS_GPU(DeviceSynchronize)(), KS_GPU(Success));
  return testing::internal::GetCapturedStdout();
}

__global__ void show_types(ks::log_writer log, double small) {
  const __half2 pair = __floats2half2_rn(1.5F, -0.1F);
  const float4 four = make_float4(1, 2, 3, 4.5F);
  const auto bf16s = ks::aligned_vector<vendor_bf16, 2>::filled(3.14159F);
  const ks::scalar packed{ks::dtype::i4, 9};
  ks::print(INT64_MAX, " ", 4000000000U, " ", small, " ", -0.0F, " ", pair, four, bf16s, packed, " 5%d\n");
  ks::pretty_print(std::int8_t{-128}, __float2half(0.1F), "\n");
  KS_LOG(log, "{} {} {} {} {}{}{}{} 5%d", INT64_MAX, 4000000000U, small, -0.0F, pair, four, bf16s, packed);
}

TEST_F(printing, print_and_the_log_agree_on_every_kind_of_value) {
  ks::kernel_log log(4096);
  const std::string line = "9223372036854775807 4000000000 1e-08 -0 [1.5, -0.1][1, 2, 3, 4.5][3.14, 3.14]-7 5%d\n";
  EXPECT_EQ(printed([&] { ks::launch(show_types, {1, 1}, log.writer(), 1e-8); }), line + " -128         0.1\n");
  EXPECT_EQ(log.read().text, start(0, 0) + line);
}

#if !defined(__HIP__)
__global__ void show_cuda_types(ks::log_writer log) {
  KS_LOG(log, "{} {} {} {}", __nv_fp8_e4m3(448.0F), __nv_fp8x2_e5m2(make_float2(1, -2)), __nv_fp4_e2m1(-1.5F),
         dim3(blockDim));
}

TEST_F(printing, the_log_takes_cudas_narrow_types) {
  ks::kernel_log log(4096);
  ks::launch(show_cuda_types, {1, 1}, log.writer());
  EXPECT_EQ(log.read().text, start(0, 0) + "448 [1, -2] -1.5 [1, 1, 1]\n");
}
#endif

__global__ void write_texts(const ks::scalar* values, ks::detail::number_text* texts, int count) {
  for (auto i : ks::grid_range(count)) texts[i] = ks::detail::text_of(values[i].type, values[i].code);
}

TEST_F(printing, the_device_writes_numbers_as_the_host_does_unsanitized) {
  std::vector<ks::scalar> values;
  for (const ks::dtype type : ks::all_dtypes) {
    const int bits = ks::info(type).bits;
    for (std::uint64_t i = 0; i >> std::min(bits, 16) == 0; ++i) {
      values.push_back({type, bits <= 16 ? i : i * 0x9E3779B97F4A7C15 >> (64 - bits)});
    }
  }
  const device_array<ks::scalar> in(values);
  const device_array<ks::detail::number_text> out(values.size());
  ks::launch(write_texts, {256, 128}, in.data(), out.data(), values.size());
  const auto texts = out.to_host();
  for (std::size_t i = 0; i < values.size(); ++i) {
    ASSERT_EQ(std::string(texts[i].characters, texts[i].size), ks::to_string(values[i]));
  }
}

__global__ void log_lines(ks::log_writer log, int lines, int mark) {
  for (int line = 0; line < lines; ++line) {
    if (line % 2 == 0) KS_LOG(log, "{} {}", ks::global_thread_id(), mark + line);
    if (line % 2 == 1) KS_LOG(log, "{} {} and {}", ks::global_thread_id(), mark + line, "more");
  }
}

std::string expected_lines(std::uint64_t blocks, int threads, int lines, int mark) {
  std::string text;
  for (std::uint64_t id = 0; id < blocks * threads; ++id) {
    for (int line = 0; line < lines; ++line) {
      text += start(id / threads, static_cast<int>(id % threads)) + std::to_string(id) + " " +
              std::to_string(mark + line) + (line % 2 == 0 ? "\n" : " and more\n");
    }
  }
  return text;
}

TEST_F(printing, the_log_is_ordered_by_launch_block_and_thread) {
  ks::kernel_log log(1 << 20);
  for (int round = 0; round < 2; ++round) {
    ks::launch(log_lines, {{3, 2}, {10, 7}}, log.writer(), 3, round);
    ks::launch(log_lines, {2, 33}, log.writer(), 1, 100);
    const ks::log_contents contents = log.read();
    EXPECT_EQ(ks::to_string(contents), expected_lines(6, 70, 3, round) + expected_lines(2, 33, 1, 100));
    EXPECT_EQ(contents.kept, 6U * 70 * 3 + 66);
  }
  EXPECT_EQ(ks::to_string(log.read()), "");
}

TEST_F(printing, the_default_log_holds_a_line_from_each_of_a_million_threads_unsanitized) {
  ks::kernel_log log;
  ks::launch(log_lines, {4096, 256}, log.writer(), 1, 7);
  EXPECT_TRUE(ks::to_string(log.read()) == expected_lines(4096, 256, 1, 7));
}

TEST_F(printing, kept_plus_dropped_equals_sent) {
  ks::kernel_log log(5000);
  ks::launch(log_lines, {40, 96}, log.writer(), 3, 0);
  const ks::log_contents contents = log.read();
  EXPECT_EQ(contents.kept + contents.dropped, 40U * 96 * 3);
  EXPECT_GE(contents.kept, 5000U / 64);
  const std::string all = expected_lines(40, 96, 3, 0);
  std::istringstream lines(contents.text);
  std::size_t count = 0, position = 0;
  for (std::string line; std::getline(lines, line); ++count) {
    ASSERT_NE(position = all.find(line + "\n", position), std::string::npos) << line;
  }
  EXPECT_EQ(count, contents.kept);
  ks::launch(log_lines, {1, 2}, log.writer(), 1, 0);
  EXPECT_EQ(ks::to_string(log.read()), expected_lines(1, 2, 1, 0));
}

TEST_F(printing, a_failed_write_is_an_error_and_loses_nothing) {
  ks::kernel_log log(4096);
  ks::launch(log_lines, {1, 2}, log.writer(), 1, 0);
  EXPECT_ERROR(log.print({}, stdin), "writing failed");
  EXPECT_EQ(printed([&] { log.print(); }), expected_lines(1, 2, 1, 0));
}

__global__ void log_apart(ks::log_writer even, ks::log_writer odd) {
  const int values[5] = {7, 7, 7, 7, 7}, lane = static_cast<int>(threadIdx.x);
  ks::print_tile(lane % 2 == 0 ? even : odd, "t", ks::tile::flat(values, 1 + lane % 5));
}

TEST_F(printing, lanes_of_one_warp_can_write_different_sizes_to_different_logs) {
  ks::kernel_log logs[2] = {ks::kernel_log(1 << 16), ks::kernel_log(1 << 16)};
  ks::launch(log_apart, {1, 40}, logs[0].writer(), logs[1].writer());
  std::string expected[2];
  for (int lane = 0; lane < 40; ++lane) {
    expected[lane % 2] += start(0, lane) + "t: 1 x " + std::to_string(1 + lane % 5) +
                          " i32\n  0:" + std::string(" 7 7 7 7 7", 2 + 2 * (lane % 5)) + "\n";
  }
  for (int i = 0; i < 2; ++i) EXPECT_EQ(ks::to_string(logs[i].read()), expected[i]);
}

__global__ void log_sum(ks::log_writer log) { KS_LOG(log, "{}", ks::block_reduce(1)); }

TEST_F(printing, filters_select_threads_and_all_still_evaluate_the_arguments) {
  ks::kernel_log log(4096);
  ks::launch(log_sum, {8, 200}, log.writer(ks::thread_filter().blocks(5, 7).warp(0).thread(9)));
  ks::launch(log_sum, {8, 200}, ks::log_writer{});
  EXPECT_EQ(ks::to_string(log.read()), start(5, 9) + "200\n" + start(6, 9) + "200\n");
}

TEST_F(printing, the_log_records_every_replay_of_a_graph) {
  ks::kernel_log log(1 << 16);
  KS_GPU(Stream_t) stream = nullptr;
  KS_GPU(Graph_t) graph = nullptr;
  KS_GPU(GraphExec_t) replay = nullptr;
  KS_CHECK(KS_GPU(StreamCreate)(&stream));
  KS_CHECK(KS_GPU(StreamBeginCapture)(stream, KS_GPU(StreamCaptureModeGlobal)));
  ks::launch(log_lines, {2, 3, 0, stream}, log.writer(), 2, 0);
  ks::launch(log_lines, {1, 2, 0, stream}, log.writer(), 1, 50);
  EXPECT_ERROR(log.read(stream), "the stream is being captured");
#if !defined(__HIP__)
  // Not a fault: the null stream cannot be used while a blocking stream is being captured.
  EXPECT_ERROR(log.read(), "StreamCaptureImplicit");
#endif
  KS_CHECK(KS_GPU(StreamEndCapture)(stream, &graph));
  KS_CHECK(KS_GPU(GraphInstantiateWithFlags)(&replay, graph, 0));
  for (int i = 0; i < 2; ++i) {
    KS_CHECK(KS_GPU(GraphLaunch)(replay, stream));
    EXPECT_EQ(ks::to_string(log.read(stream)), expected_lines(2, 3, 2, 0) + expected_lines(1, 2, 1, 50));
  }
  for (int i = 0; i < 3; ++i) KS_CHECK(KS_GPU(GraphLaunch)(replay, stream));
  EXPECT_EQ(log.read(stream).kept, 3U * 14);
  KS_CHECK(KS_GPU(GraphExecDestroy)(replay));
  KS_CHECK(KS_GPU(GraphDestroy)(graph));
  KS_CHECK(KS_GPU(StreamDestroy)(stream));
}

__global__ void log_then_fault(ks::log_writer log, int* null, int zero) {
  KS_LOG(log, "alive");
  __syncthreads();
  if (threadIdx.x != 2) return;
  KS_LOG(log, "last words {}", 1.5F);
  // A divisor of 0 traps.
  *null = zero == 0 ? 1 / ks::divider<int>(zero) : 1;
}

TEST_F(printing, the_log_outlives_a_fault_unsanitized) {
  const auto run = [](std::size_t bytes, int zero) {
    ks::kernel_log log(bytes);
    ks::launch(log_then_fault, {1, 3}, log.writer(), nullptr, zero);
    return ks::to_string(log.read());
  };
  const std::string lines = "^[^\n]*0] alive\n[^\n]*1] alive\n[^\n]*2] alive\n";
  const std::string all = lines + "[^\n]*2] last words 1.5\nkernel_log: the GPU stopped with an error: [^\n]*";
  expect_in_fresh_process([&] { return run(4096, 0); }, (all + "LaunchFailure").c_str());
  expect_in_fresh_process([&] { return run(4096, 1); }, (all + "IllegalAddress").c_str());
  expect_in_fresh_process([&] { return run(96, 1); }, (lines + "kernel_log: kept 3 and dropped at least 1 ").c_str());
}

__global__ void show_tiles(ks::log_writer log, bool to_log) {
  __shared__ __attribute__((aligned(128))) float values[2][33];
  for (auto i : ks::block_range(66)) values[i / 33][i % 33] = static_cast<float>(i);
  const ks::tile corner = ks::tile(&values[0][0], 2, 3, 33).with_banks();
  if (to_log) ks::block_print_tile(log, "corner", corner);
  if (!to_log) ks::block_print_tile("corner", corner);
  for (auto i : ks::block_range(66)) values[i / 33][i % 33] = -1;
}

std::string corner_text(int block) {
  return start(block, 0) + "corner: 2 x 3 f32, as value@bank\n  0:  0@00  1@01  2@02\n  1: 33@01 34@02 35@03\n";
}

TEST_F(printing, shared_tiles_reach_the_log_in_order) {
  ks::kernel_log log(4096);
  ks::launch(show_tiles, {5, 64}, log.writer(ks::thread_filter().blocks(1, 4).thread(7)), true);
  EXPECT_EQ(ks::to_string(log.read()), corner_text(1) + corner_text(2) + corner_text(3));
}

__global__ void show_registers() {
  const std::uint8_t held[2] = {static_cast<std::uint8_t>(threadIdx.x), 200};
  int longer[150];
  for (int i = 0; i < 150; ++i) longer[i] = 7;
  if (threadIdx.x >= 62) ks::print_tile("own", ks::tile(longer, 2, 75));
  ks::block_print_registers("held", held, ks::thread_filter().blocks(0, 6).threads(31, 34));
}

TEST_F(printing, printed_tiles_never_interleave) {
  const std::string text = printed([] {
    ks::launch(show_tiles, {8, 64}, ks::log_writer{}, false);
    ks::launch(show_registers, {8, 64});
  });
  std::string row;
  for (int i = 0; i < 75; ++i) row += " 7";
  const std::string own = "own: 2 x 75 i32\n  0:" + row + "\n  1:" + row + "\n";
  std::size_t size = 0;
  for (int block = 0; block < 8; ++block) {
    const std::string held =
        "[block " + std::to_string(block) + "] held: by thread\n  31:  31 200\n  32:  32 200\n  33:  33 200\n";
    for (const std::string& whole :
         {corner_text(block), block < 6 ? held : "", start(block, 62) + own, start(block, 63) + own}) {
      EXPECT_NE(text.find(whole), std::string::npos) << whole << "is not in\n" << text;
      size += whole.size();
    }
  }
  EXPECT_EQ(text.size(), size);
}

}  // namespace
