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
