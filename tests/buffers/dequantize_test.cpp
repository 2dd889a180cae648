#include "kernelscope/dequantize.hpp"

#include <algorithm>
#include <cmath>

#include "buffers/samples.hpp"
#include "kernelscope/fill.hpp"
#include "support/expect_error.hpp"

using ks::dtype;
using ks::int4_packing;
using ks::memory;

namespace {

/// A layer, packed forwards as its quantiser would: the library only goes the other way.
struct packed_layer {
  static constexpr int outputs = 16, inputs = 96, group_size = 32, groups = inputs / group_size;

  std::vector<std::uint32_t> qweight = std::vector<std::uint32_t>(outputs * inputs / 8), qzeros;
  std::vector<float> scales;
  std::vector<int> g_idx;
  std::vector<double> expected;
  ks::int4_weights weights;

  packed_layer(int4_packing packing, bool shuffled) {
    const bool gemv = packing == int4_packing::awq_gemv, gemm = packing == int4_packing::awq_gemm;
    // Three groups fit one word, which AWQ pads to four at this group size.
    constexpr int width = 4, awq_order[] = {0, 2, 4, 6, 1, 3, 5, 7};
    const auto shift = [&](int i) { return 4 * (gemm ? std::ranges::find(awq_order, i % 8) - awq_order : i % 8); };
    qzeros.resize(gemv ? outputs * width : groups * outputs / 8);
    scales.resize(qzeros.size() * 8, NAN);
    for (int k = 0; k < inputs; ++k) g_idx.push_back(shuffled ? k * 7 % groups : k / group_size);
    std::mt19937 random(3);
    for (int n = 0; n < outputs; ++n) {
      int zero[groups];
      float scale[groups];
      for (int g = 0; g < groups; ++g) {
        zero[g] = static_cast<int>(random() % 16);
        scale[g] = static_cast<float>(1 + random() % 99) / 64;
        const std::uint32_t stored = packing == int4_packing::gptq ? (zero[g] + 15) % 16 : zero[g];
        qzeros[gemv ? n * width : g * outputs / 8 + n / 8] |= stored << shift(gemv ? g : n);
        scales[gemv ? n * width * 8 + g : g * outputs + n] = scale[g];
      }
      for (int k = 0; k < inputs; ++k) {
        const std::uint32_t value = random() % 16;
        const int word = gemm ? k * outputs / 8 + n / 8 : gemv ? n * inputs / 8 + k / 8 : k / 8 * outputs + n;
        qweight[word] |= value << shift(gemm ? n : k);
        expected.push_back(static_cast<double>(static_cast<int>(value) - zero[g_idx[k]]) * scale[g_idx[k]]);
      }
    }
    const ks::dims words = gemm   ? ks::dims{inputs, outputs / 8}
                           : gemv ? ks::dims{outputs, inputs / 8}
                                  : ks::dims{inputs / 8, outputs};
    weights = {packing,
               ks::view(qweight.data(), words),
               ks::view(qzeros.data(), gemv ? ks::dims{outputs, width} : ks::dims{groups, outputs / 8}),
               ks::view(scales.data(), gemv ? ks::dims{outputs, width * 8} : ks::dims{groups, outputs}),
               group_size,
               shuffled ? ks::view(g_idx) : ks::tensor_view()};
  }
};

TEST(dequantize, unpacks_each_int4_packing) {
  const ks::buffer out(memory::host, dtype::f32, {packed_layer::outputs, packed_layer::inputs});
  for (const auto packing :
       {int4_packing::awq_gemm, int4_packing::awq_gemv, int4_packing::gptq, int4_packing::gptq_v2}) {
    for (const bool shuffled : {false, true}) {
      const packed_layer layer(packing, shuffled);
      ks::dequantize(layer.weights, out);
      EXPECT_EQ(values_of(out), layer.expected) << static_cast<int>(packing);
    }
  }
}

TEST(dequantize, refuses_int4_tensors_that_do_not_fit) {
  const ks::buffer out(memory::host, dtype::f32, {16, 96});
  packed_layer layer(int4_packing::gptq, true);
  EXPECT_ERROR(ks::dequantize(layer.weights, out.view().transpose(0, 1)), "qweight is [12, 16]; expected [2, 96]");
  layer.g_idx[5] = 3;
  EXPECT_ERROR(ks::dequantize(layer.weights, out), "g_idx[5] is 3; expected 0 to 2");
  layer.weights.group_size = -1;
  EXPECT_ERROR(ks::dequantize(layer.weights, out), "qzeros is [3, 2]; expected [1, 2]");
}

TEST(dequantize, pads_zero_points_as_awq_does) {
  EXPECT_EQ(ks::awq_zeros_width(4096, 128), 4);
  EXPECT_EQ(ks::awq_zeros_width(11008, 128), 11);
  EXPECT_EQ(ks::awq_zeros_width(11008, 64), 22);
  EXPECT_EQ(ks::awq_zeros_width(11008, 32), 44);
  EXPECT_EQ(ks::awq_zeros_width(64, 64), 2);
  EXPECT_ERROR(ks::awq_zeros_width(4096, 16), "expected whole groups of 32");
}

TEST(dequantize, scales_mxfp4_and_nvfp4) {
  const unsigned char nibbles[] = {0x71, 0xF2}, exponents[] = {128, 126}, fp8_scales[] = {0x3C, 0x40};
  const auto values = ks::view(nibbles, dtype::e2m1, {4});
  const ks::buffer out(memory::host, dtype::bf16, {4});
  ks::dequantize({values, ks::view(exponents, dtype::e8m0, {2}), {2}}, out);
  EXPECT_EQ(values_of(out), (std::vector<double>{1, 12, 0.5, -3}));
  ks::dequantize({values, ks::view(fp8_scales, dtype::e4m3fn, {2}), {2}, 0.5}, out);
  EXPECT_EQ(values_of(out), (std::vector<double>{0.375, 4.5, 1, -6}));
  EXPECT_ERROR(ks::dequantize({values, ks::view(exponents, {2}), {2}}, out), "view raw bytes as e8m0");
  EXPECT_ERROR(ks::dequantize({values, ks::view(exponents, dtype::e8m0, {2}), {1}}, out), "is [2]; expected [4]");
  EXPECT_ERROR(ks::dequantize({values, ks::view(exponents, dtype::e8m0, {2}), {0}}, out), "lengths of 1 or more");
}

TEST(dequantize, takes_ragged_tiles_and_zero_points) {
  const ks::buffer values = random_codes(dtype::u4, {2, 5, 7}), zeros = random_codes(dtype::u4, {2, 2, 3}, 2);
  const ks::buffer scales(memory::host, dtype::f32, {2, 2, 3}), out(memory::host, dtype::f64, {2, 5, 7});
  ks::fill_uniform(scales, 0.5, 2, 1);
  ks::dequantize({.values = values, .scales = scales, .block = {4, 3}, .zero_points = zeros}, out);
  const std::vector<double> v = values_of(values), z = values_of(zeros), s = values_of(scales), got = values_of(out);
  for (int i = 0; i < 70; ++i) {
    const int block = i / 35 * 6 + i % 35 / 7 / 4 * 3 + i % 7 / 3;
    EXPECT_EQ(got[i], (v[i] - z[block]) * s[block]);
  }
}

TEST(dequantize, reads_scales_in_the_tiles_of_cublas) {
  constexpr int rows = 130, blocks = 6;
  const ks::buffer ones(memory::host, dtype::e2m1, {rows, blocks * 2}),
      out(memory::host, dtype::f32, {rows, blocks * 2});
  const ks::buffer padded(memory::host, dtype::f32, {256, 8});
  ks::fill(ones, 1);
  ks::fill_uniform(padded, 1, 2, 1);
  // PyTorch's rearrangement: rows split as [tile, 4, 32] and columns as [tile, 4].
  const ks::buffer tiled(memory::host, padded.view().reshape({2, 4, 32, 2, 4}).permute({0, 3, 2, 1, 4}));
  ks::dequantize({ones, tiled, {2}, 1, ks::scale_layout::tiled}, out);
  EXPECT_EQ(values_of(out.view().slice(1, 0, blocks * 2, 2)),
            values_of(padded.view().slice(0, 0, rows).slice(1, 0, blocks)));
  EXPECT_ERROR(ks::dequantize({ones, tiled.view().select(0, 0), {2}, 1, ks::scale_layout::tiled}, out),
               "expected 2048 contiguous ones");
}

}  // namespace
