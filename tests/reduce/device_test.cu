#include <array>

#include "kernelscope/buffer.hpp"
#include "reduce/oracle.hpp"
#include "support/expect_error.hpp"
#include "support/gpu.hpp"

class device_reduce : public gpu_test {
 protected:
  /// Tiles are summed in f32.
  static constexpr double precision = 1e-6;

  ks::tensor_view place(const sample& tensor) {
    const ks::tensor_view& host = tensor.view;
    const auto& copy = *kept_.emplace_back(std::make_unique<device_array<unsigned char>>(*tensor.bytes));
    const auto offset = static_cast<const unsigned char*>(host.data()) - tensor.bytes->data();
    return {copy.data() + offset, host.type(), host.shape(), host.strides(), host.bit_offset()};
  }

 private:
  std::vector<std::unique_ptr<device_array<unsigned char>>> kept_;
};

#define REDUCE_FIXTURE device_reduce
#include "reduce/cases.hpp"

namespace {

/// bf16 128, 129, ..., 255, over and over.
__global__ void fill_ramps(std::uint16_t* out, std::size_t count) {
  for (std::size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += std::size_t{gridDim.x} * blockDim.x) {
    out[i] = static_cast<std::uint16_t>(0x4300 + i % 128);
  }
}

/// How a run differs from its reference.
struct spoiling {
  double gain = 1, noise = 0;
  /// One in so many elements holds poison in the run, and as many hold infinity or NaN on both sides.
  unsigned special_period = 0;
  ks::tolerance limits{};
};

__global__ void fill_pair(unsigned char* x, unsigned char* y, dtype type, std::int64_t count, spoiling how) {
  const int bytes = ks::info(type).bits / 8;
  const double scale = ks::is_floating(type) ? 1 : 30;
  for (std::int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += std::int64_t{gridDim.x} * blockDim.x) {
    std::uint64_t hash = (i + 1) * 0x9E3779B97F4A7C15;
    hash = (hash ^ hash >> 31) * 0xBF58476D1CE4E5B9;
    hash ^= hash >> 29;
    const auto draw = [&](int part) { return static_cast<double>(hash >> 16 * part & 0xFFFF) / 0x1p15 - 1; };
    const double value = scale * (draw(0) + draw(1)) * (1 + draw(1) * draw(2));
    std::uint64_t reference = ks::encode(type, value);
    std::uint64_t run = ks::encode(type, value * how.gain + scale * how.noise * draw(3));
    const std::uint64_t special = how.special_period == 0 ? 3 : hash % how.special_period;
    if (special == 0) run = ks::poison_code(type);
    if (special == 1 || special == 2) reference = run = ks::encode(type, special == 1 ? -INFINITY : NAN);
    memcpy(x + i * bytes, &reference, bytes);
    memcpy(y + i * bytes, &run, bytes);
  }
}

void expect_same_extremes(const ks::comparison& device, const ks::comparison& host) {
  EXPECT_EQ(device.max_absolute.error, host.max_absolute.error);
  EXPECT_TRUE(is_near(device.max_relative.error, host.max_relative.error, host.max_relative.error, 1e-6));
  EXPECT_EQ(device.max_ulp.error, host.max_ulp.error);
}

/// Enough for each thread of the card to take a few tiles, so that the screens have records to hold them against.
std::int64_t bytes_of_several_turns() { return ks::facts_of().multiprocessors * std::int64_t{1 << 18}; }

__global__ void write_late(float* out) {
  for (const long long start = clock64(); clock64() - start < 20000000;) {
  }
  *out = 7;
}

TEST_F(device_reduce, takes_either_side_from_the_host) {
  std::mt19937 random(1);
  for (const dtype type : {dtype::bf16, dtype::e2m3, dtype::i64}) {
    const sample x = scrambled(dtype::f32, {50, 67}, random, normal(2)),
                 y = scrambled(type, {50, 67}, random, normal(3));
    const double atol = ks::compare(x.view, y.view).atol;
    for (const ks::comparison& result :
         {ks::compare(place(x), y.view), ks::compare(x.view, place(y)), ks::compare(place(x), place(y))}) {
      check_comparison(result, x.view, y.view, precision);
      EXPECT_EQ(result.atol, atol);
    }
  }
}

TEST_F(device_reduce, agrees_with_the_host_when_threads_take_many_tiles_unsanitized) {
  const int side = 3000;
  std::mt19937 random(4);
  const auto bits = [&](std::int64_t) { return (0x3C00 + random() % 0x400) | (random() & 0x8000); };
  const sample x = make_sample(dtype::bf16, {side, side}, bits), y = make_sample(dtype::bf16, {side, side}, bits);
  const ks::tensor_view on_x = place(x), on_y = place(y);
  const ks::summary expected = ks::summarize(x.view), actual = ks::summarize(on_x);
  EXPECT_EQ(actual.max_index, expected.max_index);
  EXPECT_EQ(actual.min_index, expected.min_index);
  EXPECT_NEAR(actual.stddev, expected.stddev, 1e-7 * expected.stddev);
  EXPECT_EQ(actual.sum, ks::summarize(on_x).sum);
  for (const int axis : {0, 1}) {
    const ks::comparison host = ks::compare(x.view, y.view.transpose(0, axis));
    for (const ks::comparison& result :
         {ks::compare(on_x, on_y.transpose(0, axis)), ks::compare(x.view, on_y.transpose(0, axis))}) {
      EXPECT_EQ(result.mismatch_count, host.mismatch_count);
      EXPECT_EQ(result.max_absolute.error, host.max_absolute.error);
      EXPECT_EQ(result.max_ulp.error, host.max_ulp.error);
      EXPECT_NEAR(result.mse, host.mse, 1e-7 * host.mse);
    }
    EXPECT_EQ(ks::compare(on_x, on_y).mse, ks::compare(on_x, on_y).mse);
  }
}

TEST_F(device_reduce, agrees_with_the_host_however_much_is_wrong) {
  constexpr std::int64_t columns = 4096;
  for (const dtype type : {dtype::f32, dtype::f16, dtype::bf16, dtype::e4m3fn, dtype::e5m2, dtype::i8, dtype::boolean,
                           dtype::i16, dtype::i32}) {
    const std::int64_t rows = bytes_of_several_turns() * 8 / ks::info(type).bits / columns;
    const ks::buffer x(ks::memory::device, type, {rows, columns}), y(ks::memory::device, type, {rows, columns});
    const double step = ks::is_floating(type) ? 1.0 / (2 << ks::info(type).mantissa_bits) : 0.005;
    const ks::tolerance rounded{2 * step, step, true, dtype::bf16}, off_by_one = ks::tolerance::within(0, 1);
    int number = 0;
    for (const spoiling& how : {spoiling{1 + step},
                                {1, step, 0, off_by_one},
                                {1, 2 * step, 0, rounded},
                                {-1, 0, 1000},
                                {1, 0, 3, ks::tolerance::exact()},
                                {1, step / 16, 1000000}}) {
      SCOPED_TRACE(testing::Message() << ks::info(type).name << ", case " << number++);
      fill_pair<<<1024, 256>>>(static_cast<unsigned char*>(x.data()), static_cast<unsigned char*>(y.data()), type,
                               rows * columns, how);
      const ks::buffer host_x(ks::memory::host, x), host_y(ks::memory::host, y);
      const std::int64_t margin = number % 2 == 0 ? 0 : 3;
      const auto cut = [&](const ks::buffer& whole) { return whole.view().slice(1, margin, columns - margin); };
      const ks::comparison host = ks::compare(cut(host_x), cut(host_y), how.limits);
      const ks::comparison device = ks::compare(cut(x), cut(y), how.limits);
      EXPECT_EQ(device.mismatch_count, host.mismatch_count);
      EXPECT_EQ(device.nonfinite_count, host.nonfinite_count);
      EXPECT_EQ(device.unwritten_count, host.unwritten_count);
      EXPECT_EQ(device.first_mismatch.index, host.first_mismatch.index);
      EXPECT_EQ(device.max_absolute.index, host.max_absolute.index);
      expect_same_extremes(device, host);
      EXPECT_NEAR(device.mse, host.mse, precision * host.mse);
      EXPECT_NEAR(device.relative_l2, host.relative_l2, precision * host.relative_l2);
      EXPECT_NEAR(device.cosine, host.cosine, precision);
      EXPECT_EQ(ks::compare(cut(x), cut(y), how.limits).mse, device.mse);
    }
  }
}

/// All pairs but the last are alike, so the screen alone must notice what that one changes.
TEST_F(device_reduce, screens_miss_no_late_pair_of_bytes_unsanitized) {
  const std::int64_t count = bytes_of_several_turns();
  const device_array<unsigned char> on_device(2 * count);
  unsigned char *x = on_device.data(), *y = x + count;
  const ks::tolerance limits[] = {ks::tolerance::within(3, 500), ks::tolerance::within(0.3, 0),
                                  ks::tolerance::within(0.1, 1), ks::tolerance::within(0, 3)};
  std::mt19937 random(5);
  for (int round = 0; round < 8000 && !HasFailure(); ++round) {
    const dtype type = std::array{dtype::e4m3fn, dtype::e5m2, dtype::i8, dtype::u8}[round % 4];
    const auto near = [&](unsigned code, int reach) {
      return static_cast<unsigned char>((code + random() % (2 * reach + 1) - reach) ^ (random() % 16 == 0 ? 0x80 : 0));
    };
    const unsigned char common = near(random() % (round % 3 == 0 ? 24 : 256), 0);
    const unsigned char references[] = {common, near(common, 9)};
    const unsigned char runs[] = {near(common, 4), near(references[1], round % 5 == 0 ? 60 : 4)};
    for (const auto& [side, codes] : {std::pair{x, references}, {y, runs}}) {
      ASSERT_GPU(KS_GPU(MemsetAsync)(side, codes[0], count - 1));
      ASSERT_GPU(KS_GPU(MemsetAsync)(side + count - 1, codes[1], 1));
    }
    SCOPED_TRACE(round);
    const ks::tolerance& limit = limits[random() % 4];
    const auto on_host = [&](int length) {
      return ks::compare(ks::view(references, type, {length}), ks::view(runs, type, {length}), limit);
    };
    const ks::comparison device = ks::compare(ks::view(x, type, {count}), ks::view(y, type, {count}), limit);
    EXPECT_EQ(device.mismatch_count, on_host(2).mismatch_count + (count - 2) * on_host(1).mismatch_count);
    expect_same_extremes(device, on_host(2));
  }
}

TEST_F(device_reduce, is_accurate_past_four_billion_elements_unsanitized) {
  const std::int64_t count = (std::int64_t{1} << 32) + 4096;
  const device_array<std::uint16_t> codes(count + 128);
  fill_ramps<<<4096, 256>>>(codes.data(), codes.size());
  const ks::tensor_view x = ks::view(codes.data(), dtype::bf16, {count});
  const ks::summary s = ks::summarize(x);
  EXPECT_EQ(s.sum, 191.5 * static_cast<double>(count));
  EXPECT_NEAR(s.stddev, std::sqrt((128.0 * 128 - 1) / 12), 1e-9);

  ASSERT_GPU(KS_GPU(Memset)(codes.data() + count + 127, 0, 2));
  const ks::comparison c = ks::compare(x, ks::view(codes.data() + 128, dtype::bf16, {count}));
  EXPECT_EQ(c.mismatch_count, 1);
  EXPECT_EQ(c.max_absolute.index, ks::dims(count - 1));
}

TEST_F(device_reduce, runs_in_stream_order_on_device_pinned_and_managed_memory) {
  ks::gpu::native_stream stream = nullptr;
  ASSERT_GPU(KS_GPU(StreamCreateWithFlags)(&stream, KS_GPU(StreamNonBlocking)));
  const device_array<float> plain(std::vector<float>{0});
  void *pinned = ks::gpu::allocate(ks::gpu::memory_kind::pinned, 4), *managed = nullptr;
  ASSERT_GPU(KS_GPU(MallocManaged)(&managed, 4, KS_GPU(MemAttachGlobal)));
  for (float* value : {plain.data(), static_cast<float*>(pinned), static_cast<float*>(managed)}) {
    write_late<<<1, 1, 0, stream>>>(value);
    EXPECT_EQ(ks::summarize(ks::view(value, {1}), stream).sum, 7);
  }

  ASSERT_GPU(KS_GPU(StreamBeginCapture)(stream, KS_GPU(StreamCaptureModeGlobal)));
  EXPECT_ERROR(ks::summarize(ks::view(plain.data(), {1}), stream), "being captured");
  KS_GPU(Graph_t) graph = nullptr;
  ASSERT_GPU(KS_GPU(StreamEndCapture)(stream, &graph));
  ASSERT_GPU(KS_GPU(GraphDestroy)(graph));
  ASSERT_GPU(KS_GPU(StreamDestroy)(stream));
  ASSERT_GPU(KS_GPU(Free)(managed));
  ks::gpu::release(ks::gpu::memory_kind::pinned, pinned);
}

}  // namespace
