#include <numeric>

#include "kernel/fresh_process.hpp"
#include "kernelscope/kernel.cuh"
#include "support/expect_error.hpp"
#include "support/gpu.hpp"

namespace {

using launches = gpu_test;

__global__ void count_up(int* out, int count) {
  for (auto i : ks::grid_range(count)) out[i] = i;
}

__global__ void __launch_bounds__(128) bounded() {}

TEST(launch, of_nothing_needs_no_gpu) {
  EXPECT_NO_THROW(ks::launch(count_up, {{4, 0}, 256}, nullptr, 0));
  EXPECT_NO_THROW(ks::launch(count_up, ks::occupancy_config(count_up, 0), nullptr, 0));
}

TEST(launch, refuses_a_count_that_would_be_cut) {
  EXPECT_ERROR(ks::launch(count_up, {1, 1}, nullptr, std::size_t{1} << 31),
               "argument 2 is 2147483648, which its parameter of type i32 cannot hold\n  at " __FILE__);
  EXPECT_ERROR(ks::occupancy_config(count_up, -1), "the count of elements is -1");
}

TEST_F(launches, name_the_limit_that_they_break) {
  EXPECT_ERROR(ks::launch(bounded, {1, {64, 32}}), "the block has 2048 threads; the device allows 1024");
  EXPECT_ERROR(ks::launch(bounded, {1, 256}), "the block has 256 threads; this kernel allows 128");
  EXPECT_ERROR(ks::launch(bounded, {1, 0}), "block.x is 0");
  EXPECT_ERROR(ks::launch(bounded, {(std::int64_t{1} << 32) + 1, 32}), "grid.x is 4294967297");
  EXPECT_ERROR(ks::launch(bounded, {1, 32, 1 << 20}), "needs 1048576 bytes of dynamic shared memory");
  EXPECT_ERROR(ks::launch(bounded, {1, 32, std::size_t{1} << 32}), "needs 4294967296 bytes of dynamic shared memory");
  EXPECT_ERROR(ks::occupancy_config(bounded, 1, 1 << 20), "needs 1048576 bytes of dynamic shared memory");
  const ks::launch_config reused{-1, 32};
  EXPECT_ERROR(ks::launch(bounded, reused), __FILE__ ":" + std::to_string(__LINE__) + "\n");
#if !defined(__HIP__)
  EXPECT_ERROR(ks::launch(bounded, {{1, 65536}, 32}), "bounded(): grid.y is 65536; the device allows 1 to 65535");
#endif
  EXPECT_NO_THROW(ks::check_launch());
  bounded<<<1, 256>>>();
  EXPECT_ERROR(ks::check_launch(), "launching a kernel: ");
}

TEST_F(launches, are_not_blamed_for_an_error_that_was_caught) {
  EXPECT_ERROR(KS_CHECK(KS_GPU(SetDevice)(9999)), "ErrorInvalidDevice");
  bounded<<<1, 32>>>();
  EXPECT_NO_THROW(ks::check_launch());
}

TEST_F(launches, take_their_size_from_occupancy) {
  for (const int count : {1, 3000000}) {
    const ks::launch_config config = ks::occupancy_config(count_up, count);
    EXPECT_LE(config.grid.x, std::min<std::int64_t>(ks::ceil_div(count, config.block.x), 2048));
    const device_array<int> out(count);
    ks::launch(count_up, config, out.data(), count);
    std::vector<int> expected(count);
    std::iota(expected.begin(), expected.end(), 0);
    EXPECT_TRUE(out.to_host() == expected);
  }
  EXPECT_EQ(ks::occupancy_config(bounded, 1 << 20).block.x, 128);
}

struct alignas(128) wide_line {
  int value;
};

__global__ void reverse_through_shared(int* out, int count) {
  __shared__ int fixed[2001];
  char* const start = ks::dynamic_shared<char>();
  int* const values = ks::dynamic_shared<int>(1);
  for (auto i : ks::block_range(count)) values[i] = i;
  for (auto i : ks::block_range(2001)) fixed[i] = 0;
  __syncthreads();
  for (auto i : ks::block_range(count)) out[i] = values[count - 1 - i] + fixed[i % 2001];
  const wide_line* const line = ks::dynamic_shared<wide_line>(1);
  out[count] = static_cast<int>(reinterpret_cast<char*>(values) - start);
  out[count + 1] = line->value;
  out[count + 2] = static_cast<int>(reinterpret_cast<std::uintptr_t>(line) % 128);
}

TEST_F(launches, opt_in_to_large_shared_memory) {
  // The first is over 48 KiB only together with the static part.
  for (const int count : {11000, 14000}) {
    const device_array<int> out(count + 3);
    ks::launch(reverse_through_shared, {1, 256, 4 + count * sizeof(int)}, out.data(), count);
    std::vector<int> expected(count);
    std::iota(expected.rbegin(), expected.rend(), 0);
    const std::vector<int> result = out.to_host();
    EXPECT_TRUE(std::equal(expected.begin(), expected.end(), result.begin())) << count;
    EXPECT_EQ(std::vector<int>(result.begin() + count, result.end()), (std::vector<int>{4, 128 / 4 - 1, 0}));
  }
}

void sync_launches() { setenv("KERNELSCOPE_SYNC_LAUNCHES", "1", 1); }

TEST_F(launches, in_the_debug_mode_blame_the_right_kernel_unsanitized) {
  expect_in_fresh_process(
      [] {
        sync_launches();
        ks::launch(bounded, {1, 1});
        ks::launch(count_up, {1, 1}, nullptr, 1);
        return "not thrown";
      },
      "^running [^\n]*(count_up|a kernel)[^\n]*IllegalAddress[^\n]*\n  at [^\n]*launch_test.cu");
  expect_in_fresh_process(
      [] {
        sync_launches();
        count_up<<<1, 1>>>(nullptr, 1);
        ks::launch(bounded, {1, 1});
        return "not thrown";
      },
      "^work before the launch of [^\n]*IllegalAddress");
}

TEST_F(launches, in_the_debug_mode_leave_a_capture_whole_unsanitized) {
  expect_in_fresh_process(
      [] {
        sync_launches();
        const device_array<int> out(14003);
        KS_GPU(Stream_t) captured = nullptr, other = nullptr;
        KS_GPU(Graph_t) graph = nullptr;
        KS_GPU(GraphExec_t) replay = nullptr;
        KS_CHECK(KS_GPU(StreamCreate)(&captured));
        KS_CHECK(KS_GPU(StreamCreate)(&other));
        KS_CHECK(KS_GPU(StreamBeginCapture)(captured, KS_GPU(StreamCaptureModeGlobal)));
        ks::launch(reverse_through_shared, {1, 256, 56004, captured}, out.data(), 14000);
        ks::launch(count_up, ks::occupancy_config(count_up, 2, 0, captured), out.data(), 2);
        ks::check_launch(captured);
        ks::launch(bounded, {1, 1, 0, other});
        KS_CHECK(KS_GPU(StreamEndCapture)(captured, &graph));
        KS_CHECK(KS_GPU(GraphInstantiateWithFlags)(&replay, graph, 0));
        KS_CHECK(KS_GPU(GraphLaunch)(replay, captured));
        return std::to_string(out.to_host()[1]) + " " + std::to_string(out.to_host()[2]);
      },
      "^1 13997$");
}

TEST(launch, refuses_an_unknown_debug_setting_unsanitized) {
  expect_in_fresh_process(
      [] {
        setenv("KERNELSCOPE_SYNC_LAUNCHES", "yes", 1);
        ks::launch(bounded, {1, 1});
        return "not thrown";
      },
      "^KERNELSCOPE_SYNC_LAUNCHES: expected 0 or 1$");
}

}  // namespace
