#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "kernel/vendor_types.cuh"
#include "kernelscope/kernel.cuh"
#include "support/gpu.hpp"

namespace {

using counter = unsigned long long;
using kernels = gpu_test;

template <class T>
std::vector<T> zeros(std::size_t count) {
  return std::vector<T>(count);
}

int device_warp_size() {
  int size = 0;
#if defined(__HIP__)
  KS_CHECK(hipDeviceGetAttribute(&size, hipDeviceAttributeWarpSize, 0));
#else
  KS_CHECK(cudaDeviceGetAttribute(&size, cudaDevAttrWarpSize, 0));
#endif
  return size;
}

__global__ void visit_box(int* visits, int nx, unsigned ny, std::int64_t nz) {
  for (auto z : ks::grid_range_z(nz)) {
    for (auto y : ks::grid_range_y(ny)) {
      for (auto x : ks::grid_range(nx)) atomicAdd(&visits[(z * ny + y) * nx + x], 1);
    }
  }
}

TEST_F(kernels, ranges_visit_each_index_once) {
  const device_array<int> visits(zeros<int>(37 * 11 * 5));
  ks::launch(visit_box, {{2, 3, 2}, dim3(4, 2, 3)}, visits.data(), 37, 11, 5);
  ks::launch(visit_box, {1, 1}, visits.data(), -1, 11, 5);
  EXPECT_EQ(visits.to_host(), std::vector<int>(visits.size(), 1));
}

template <class Index>
__global__ void count_and_sum(counter* totals, Index count) {
  ks::aligned_vector<counter, 2> mine{};
  for (auto i : ks::grid_range(count)) mine += ks::aligned_vector<counter, 2>{1, static_cast<counter>(i)};
  if (mine[0] == 0) return;
  atomicAdd(&totals[0], mine[0]);
  atomicAdd(&totals[1], mine[1]);
}

template <class Index>
void expect_whole_range(Index count, ks::launch_config config) {
  const device_array<counter> totals(zeros<counter>(2));
  ks::launch(count_and_sum<Index>, config, totals.data(), count);
  const auto sum = static_cast<counter>(static_cast<__uint128_t>(count) * (count - 1) / 2);
  EXPECT_EQ(totals.to_host(), (std::vector<counter>{static_cast<counter>(count), sum}));
}

TEST_F(kernels, ranges_reach_the_top_of_their_type_unsanitized) {
  expect_whole_range<std::int64_t>((std::int64_t{1} << 32) + 12345, {1000, 256});
  expect_whole_range<std::int32_t>(INT32_MAX, {1000, 256});
  expect_whole_range<std::uint32_t>(UINT32_MAX, {1000, 256});
  // More than 2^32 threads: those beyond must not wrap around to the first indices.
  expect_whole_range<std::uint32_t>(1000, {(1 << 22) + 1, 1024});
}

__global__ void write_ids(int* ids, int* visits, int count) {
  int* const mine = ids + 4 * ks::global_thread_id();
  mine[0] = static_cast<int>(blockIdx.x + 10 * blockIdx.y + 100 * blockIdx.z);
  mine[1] = static_cast<int>(threadIdx.x + 10 * threadIdx.y + 100 * threadIdx.z);
  mine[2] = ks::warp_id() * warpSize + ks::lane_id();
  mine[3] = ks::warp_size == warpSize ? ks::warp_size : 0;
  for (auto i : ks::block_range(count)) atomicAdd(&visits[i], 1);
}

TEST_F(kernels, flat_ids_count_along_x_first) {
  const device_array<int> ids(4 * 24 * 105), visits(zeros<int>(300));
  ks::launch(write_ids, {{2, 3, 4}, {3, 5, 7}}, ids.data(), visits.data(), 300);
  std::vector<int> expected;
  for (int block = 0; block < 24; ++block) {
    for (int thread = 0; thread < 105; ++thread) {
      expected.insert(expected.end(),
                      {block % 2 + 10 * (block / 2 % 3) + 100 * (block / 6),
                       thread % 3 + 10 * (thread / 3 % 5) + 100 * (thread / 15), thread, device_warp_size()});
    }
  }
  EXPECT_EQ(ids.to_host(), expected);
  EXPECT_EQ(visits.to_host(), std::vector<int>(300, 24));
}

/// 11 bytes, and no default constructor.
struct odd_value {
  KS_HOST_DEVICE explicit odd_value(int seed) {
    for (int i = 0; i < 11; ++i) bytes[i] = static_cast<unsigned char>(seed * 11 + i);
  }
  unsigned char bytes[11];
};

template <class T>
__global__ void shuffle_four_ways(const T* in, T* out, int width) {
  const T mine = ks::load_readonly(in + threadIdx.x);
  out[4 * threadIdx.x + 0] = ks::shuffle(mine, 3, width);
  out[4 * threadIdx.x + 1] = ks::shuffle_up(mine, 2, width);
  out[4 * threadIdx.x + 2] = ks::shuffle_down(mine, 2, width);
  out[4 * threadIdx.x + 3] = ks::shuffle_xor(mine, 5, width);
}

template <class T>
void expect_shuffles_move_bits() {
  constexpr int threads = 64;
  std::mt19937 random(4);
  std::vector<unsigned char> bytes(threads * sizeof(T));
  for (auto& byte : bytes) byte = static_cast<unsigned char>(random());
  const device_array<unsigned char> in(bytes), out(4 * bytes.size());
  for (const int width : {8, 32}) {
    ks::launch(shuffle_four_ways<T>, {1, threads}, reinterpret_cast<T*>(in.data()), reinterpret_cast<T*>(out.data()),
               width);
    std::vector<unsigned char> expected;
    for (int self = 0; self < threads; ++self) {
      const int lane = self % width;
      for (const int from :
           {self - lane + 3, lane < 2 ? self : self - 2, lane + 2 < width ? self + 2 : self, self ^ 5}) {
        expected.insert(expected.end(), bytes.data() + from * sizeof(T), bytes.data() + (from + 1) * sizeof(T));
      }
    }
    EXPECT_EQ(out.to_host(), expected) << sizeof(T) << " bytes, width " << width;
  }
}

TEST_F(kernels, shuffles_and_read_only_loads_move_the_bits_of_any_type) {
  expect_shuffles_move_bits<std::int8_t>();
  expect_shuffles_move_bits<__half>();
  expect_shuffles_move_bits<__half2>();
  expect_shuffles_move_bits<double>();
  expect_shuffles_move_bits<odd_value>();
  expect_shuffles_move_bits<ks::aligned_vector<vendor_bf16, 16>>();
}

__global__ void reduce_block(const int* in, int* out) {
  const int thread = ks::flat_thread_id(), value = in[thread];
  // Twice in a row with one type and operation, so the two calls share their shared memory.
  const int sum = ks::block_reduce(value), doubled = ks::block_reduce(2 * value);
  out[4 * thread + 0] = sum;
  out[4 * thread + 1] = doubled;
  out[4 * thread + 2] = static_cast<int>(ks::block_reduce(static_cast<float>(value), ks::minimum{}));
  out[4 * thread + 3] = ks::block_reduce(ks::aligned_vector<int, 3>{0, 0, -value}, ks::maximum{})[2];
}

TEST_F(kernels, block_reductions_take_any_block_shape) {
  std::vector<int> values(1024);
  std::mt19937 random(5);
  for (int& value : values) value = static_cast<int>(random() % 100000) + 1;
  const device_array<int> in(values);
  for (const dim3 block : {dim3(1), dim3(7), dim3(32), dim3(33), dim3(5, 7, 3), dim3(993), dim3(32, 32)}) {
    const int threads = static_cast<int>(block.x * block.y * block.z);
    const device_array<int> out(4 * static_cast<std::size_t>(threads));
    ks::launch(reduce_block, {1, block}, in.data(), out.data());
    const int sum = std::accumulate(values.begin(), values.begin() + threads, 0);
    const int least = *std::min_element(values.begin(), values.begin() + threads);
    std::vector<int> expected;
    for (int thread = 0; thread < threads; ++thread) expected.insert(expected.end(), {sum, 2 * sum, least, -least});
    EXPECT_EQ(out.to_host(), expected) << threads << " threads";
  }
}

__global__ void reduce_groups(float* out) {
  const auto lane = static_cast<float>(threadIdx.x);
  out[threadIdx.x] = __half2float(ks::warp_reduce(__float2half(lane + 0.5F), ks::plus{}, 8));
  out[64 + threadIdx.x] = ks::warp_reduce(lane, [](float a, float b) { return a > b ? a : b; }, 32);
}

TEST_F(kernels, warp_reductions_reach_every_lane_of_a_group) {
  const device_array<float> out(128);
  ks::launch(reduce_groups, {1, 64}, out.data());
  const std::vector<float> result = out.to_host();
  for (int lane = 0; lane < 64; ++lane) {
    EXPECT_EQ(result[lane], 64 * (lane / 8) + 32);
    EXPECT_EQ(result[64 + lane], lane | 31);
  }
}

template <class T>
__global__ void vector_maths(const float* a, const float* b, float* out, int count) {
  using floats = ks::aligned_vector<float, 4>;
  for (auto i : ks::grid_range(count / 4)) {
    const auto x = ks::vector_cast<T>(reinterpret_cast<const floats*>(a)[i]);
    const auto y = ks::vector_cast<T>(reinterpret_cast<const floats*>(b)[i]);
    reinterpret_cast<floats*>(out)[i] = ks::vector_cast<float>(x * y);
    reinterpret_cast<floats*>(out + count)[i] = ks::vector_cast<float>(ks::min(x, y));
    reinterpret_cast<floats*>(out + 2 * count)[i] = ks::vector_cast<float>(ks::max(x, y));
  }
}

template <class T>
void expect_vector_maths() {
  const float values[] = {0.0F, -0.0F, 1.5F, -3.14159F, 1e-6F, 300.7F, INFINITY, NAN};
  std::vector<float> a, b;
  for (const float x : values) {
    for (const float y : values) a.push_back(x), b.push_back(y);
  }
  const device_array<float> device_a(a), device_b(b), out(3 * a.size());
  ks::launch(vector_maths<T>, {2, 4}, device_a.data(), device_b.data(), out.data(), a.size());
  const std::vector<float> result = out.to_host();
  const auto rounded = [](double x) { return ks::decode(ks::dtype_of_v<T>, ks::encode(ks::dtype_of_v<T>, x)); };
  const auto same = [](double x, double y) {
    return std::isnan(x) ? std::isnan(y) : x == y && std::signbit(x) == std::signbit(y);
  };
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double x = rounded(a[i]), y = rounded(b[i]);
    const bool nan = std::isnan(x) || std::isnan(y), x_is_less = x < y || (x == y && std::signbit(x));
    EXPECT_TRUE(same(result[i], rounded(x * y))) << x << " * " << y;
    EXPECT_TRUE(same(result[a.size() + i], nan ? NAN : x_is_less ? x : y)) << "min " << x << " " << y;
    EXPECT_TRUE(same(result[2 * a.size() + i], nan ? NAN : x_is_less ? y : x)) << "max " << x << " " << y;
  }
}

TEST_F(kernels, vectors_round_and_order_as_on_the_host) {
  expect_vector_maths<float>();
  expect_vector_maths<__half>();
  expect_vector_maths<vendor_bf16>();
  expect_vector_maths<ks::f16>();
}

template <class T>
__global__ void count_wrong_quotients(const T* values, int count, ks::divider<T> given, counter* wrong) {
  const T d = values[blockIdx.x];
  const ks::divider<T> made_here(d);
  for (auto i : ks::block_range(count)) {
    const T n = values[i];
    if (n / made_here != n / d || n % made_here != n % d || n / given != n / given.divisor()) atomicAdd(wrong, 1);
  }
}

template <class T>
void expect_exact_division() {
  std::mt19937_64 random(6);
  std::vector<T> values{1, 2, 3, 7, std::numeric_limits<T>::max(), static_cast<T>(std::numeric_limits<T>::min() + 1)};
  while (values.size() < 300) {
    const auto bits = static_cast<T>(random());
    if (const T value = bits >> random() % (8 * sizeof(T)); value != 0) values.push_back(value);
  }
  const device_array<T> in(values);
  const device_array<counter> wrong(zeros<counter>(1));
  ks::launch(count_wrong_quotients<T>, {values.size(), 64}, in.data(), values.size(), ks::divider<T>(7), wrong.data());
  EXPECT_EQ(wrong.to_host()[0], 0U);
}

TEST_F(kernels, divider_equals_the_hardware) {
  expect_exact_division<std::uint32_t>();
  expect_exact_division<std::int32_t>();
  expect_exact_division<std::uint64_t>();
  expect_exact_division<std::int64_t>();
}

__global__ void divide_every_numerator(ks::divider<std::uint32_t> by, counter* wrong) {
  for (auto i : ks::grid_range(std::uint64_t{1} << 32)) {
    const auto n = static_cast<std::uint32_t>(i);
    if (n / by != n / by.divisor()) atomicAdd(wrong, 1);
  }
}

TEST_F(kernels, divider_is_exact_for_every_32_bit_numerator_unsanitized) {
  const device_array<counter> wrong(zeros<counter>(1));
  for (const std::uint32_t d : {1U, 3U, 7U, 641U, 768U, 0x7FFFFFFFU, 0x80000000U, 0x80000001U, 0xFFFFFFFFU}) {
    ks::launch(divide_every_numerator, {2048, 256}, ks::divider<std::uint32_t>(d), wrong.data());
  }
  EXPECT_EQ(wrong.to_host()[0], 0U);
}

__global__ void find_bounds(const __half* sorted, int* out) {
  out[threadIdx.x] =
      10 * ks::lower_bound(sorted, 4, threadIdx.x * 0.5F) + ks::upper_bound(sorted, 4, threadIdx.x * 0.5F);
}

TEST_F(kernels, bounds_search_narrow_floats) {
  const device_array<ks::f16> sorted({ks::f16(0.5), ks::f16(1), ks::f16(1), ks::f16(2)});
  const device_array<int> out(6);
  ks::launch(find_bounds, {1, 6}, reinterpret_cast<__half*>(sorted.data()), out.data());
  EXPECT_EQ(out.to_host(), (std::vector<int>{0, 1, 13, 33, 34, 44}));
}

}  // namespace
