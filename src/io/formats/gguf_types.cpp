#include "io/formats/gguf_types.hpp"

#include <array>

#include "kernelscope/codec.hpp"

// Each decoder works in f32, and multiplies in ggml's order, so that the values are ggml's to the last bit.

namespace kernelscope::io {
namespace {

using bytes = const unsigned char*;

/// The values in a block of the K-quants, which have a second level of scales.
constexpr int super_block = 256;

float half_at(bytes at) { return static_cast<float>(decode(dtype::f16, at[0] | at[1] << 8)); }

/// ggml's way to pack fields of `Bits` bits: a run of `Run` bytes holds `Run` values in its lowest fields, the next
/// `Run` values in the fields above, and so on. Then comes the next run.
template <int Bits, int Run>
int field(bytes packed, int index) {
  constexpr int per_run = Run * 8 / Bits;
  return packed[index / per_run * Run + index % Run] >> (index % per_run / Run * Bits) & ((1 << Bits) - 1);
}

void q4_0(bytes block, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) out[i] = scale * (field<4, 16>(block + 2, i) - 8);
}

void q4_1(bytes block, float* out) {
  const float scale = half_at(block), least = half_at(block + 2);
  for (int i = 0; i < 32; ++i) out[i] = scale * field<4, 16>(block + 4, i) + least;
}

void q5_0(bytes block, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) out[i] = scale * ((field<4, 16>(block + 6, i) | field<1, 1>(block + 2, i) << 4) - 16);
}

void q5_1(bytes block, float* out) {
  const float scale = half_at(block), least = half_at(block + 2);
  for (int i = 0; i < 32; ++i) out[i] = scale * (field<4, 16>(block + 8, i) | field<1, 1>(block + 4, i) << 4) + least;
}

void q8_0(bytes block, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<std::int8_t>(block[2 + i]);
}

void q2_k(bytes block, float* out) {
  const float scale = half_at(block + 80), shift = half_at(block + 82);
  for (int i = 0; i < super_block; ++i) {
    out[i] = scale * (block[i / 16] & 15) * field<2, 32>(block + 16, i) - shift * (block[i / 16] >> 4);
  }
}

void q3_k(bytes block, float* out) {
  const float scale = half_at(block + 108);
  for (int i = 0; i < super_block; ++i) {
    const int group_scale = (field<4, 8>(block + 96, i / 16) | field<2, 4>(block + 104, i / 16) << 4) - 32;
    out[i] = scale * group_scale * ((field<2, 32>(block + 32, i) | field<1, 32>(block, i) << 2) - 4);
  }
}

/// Q4_K and Q5_K start alike: two f16 factors, then 12 bytes with a 6-bit scale and shift for each group of 32.
template <class Quant>
void scaled_groups(bytes block, float* out, Quant quant) {
  const float scale = half_at(block), shift = half_at(block + 2);
  const bytes packed = block + 4;
  for (int group = 0; group < 8; ++group) {
    const int times = group < 4 ? packed[group] & 63 : (packed[group + 4] & 15) | packed[group - 4] >> 6 << 4;
    const int less = group < 4 ? packed[group + 4] & 63 : packed[group + 4] >> 4 | packed[group] >> 6 << 4;
    for (int i = group * 32; i < group * 32 + 32; ++i) out[i] = scale * times * quant(i) - shift * less;
  }
}

void q4_k(bytes block, float* out) {
  scaled_groups(block, out, [block](int i) { return field<4, 32>(block + 16, i); });
}

void q5_k(bytes block, float* out) {
  scaled_groups(block, out, [block](int i) { return field<4, 32>(block + 48, i) | field<1, 32>(block + 16, i) << 4; });
}

void q6_k(bytes block, float* out) {
  const float scale = half_at(block + 208);
  for (int i = 0; i < super_block; ++i) {
    const int quant = (field<4, 64>(block, i) | field<2, 32>(block + 128, i) << 4) - 32;
    out[i] = scale * static_cast<std::int8_t>(block[192 + i / 16]) * quant;
  }
}

constexpr float nonlinear_levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

void iq4_nl(bytes block, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) out[i] = scale * nonlinear_levels[field<4, 16>(block + 2, i)];
}

void iq4_xs(bytes block, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < super_block; ++i) {
    const int group_scale = (field<4, 1>(block + 4, i / 32) | field<2, 1>(block + 2, i / 32) << 4) - 32;
    out[i] = scale * group_scale * nonlinear_levels[field<4, 16>(block + 8, i)];
  }
}

/// Five ternary digits are a fraction of 256. Multiplying by a power of 3 brings one of them to the front.
void tq1_0(bytes block, float* out) {
  struct section {
    int start, length, digits;
  };
  const float scale = half_at(block + 52);
  for (const auto [start, length, digits] : {section{0, 32, 5}, section{32, 16, 5}, section{48, 4, 4}}) {
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
      for (int i = start; i < start + length; ++i) *out++ = scale * (((block[i] * power & 255) * 3 >> 8) - 1);
    }
  }
}

void tq2_0(bytes block, float* out) {
  const float scale = half_at(block + 64);
  for (int i = 0; i < super_block; ++i) out[i] = scale * (field<2, 32>(block, i) - 1);
}

const std::array<double, 16>& fp4_levels() {
  static const std::array<double, 16> levels = [] {
    std::array<double, 16> table{};
    // Adding zero drops the sign of -0, which ggml's table does not have.
    for (int code = 0; code < 16; ++code) table[code] = decode(dtype::e2m1, code) + 0.0;
    return table;
  }();
  return levels;
}

/// ggml reads the scale 255 as 2^128, where the MX standard has NaN.
void mxfp4(bytes block, float* out) {
  const double scale = detail::power_of_two(block[0] - info(dtype::e8m0).bias);
  const auto& levels = fp4_levels();
  for (int i = 0; i < 32; ++i) out[i] = static_cast<float>(scale * levels[field<4, 16>(block + 1, i)]);
}

/// ggml reads a scale without its sign bit, and NaN as zero.
void nvfp4(bytes block, float* out) {
  const auto& levels = fp4_levels();
  for (int group = 0; group < 4; ++group) {
    const double scale = block[group] == 0x7F   ? 0
                         : block[group] == 0xFF ? 480
                                                : decode(dtype::e4m3fn, block[group] & 0x7F);
    for (int i = group * 16; i < group * 16 + 16; ++i)
      out[i] = static_cast<float>(scale * levels[field<4, 8>(block + 4, i)]);
  }
}

// clang-format off
constexpr gguf_type types[] = {
    {0, "F32", dtype::f32}, {1, "F16", dtype::f16}, {30, "BF16", dtype::bf16}, {28, "F64", dtype::f64},
    {24, "I8", dtype::i8},  {25, "I16", dtype::i16}, {26, "I32", dtype::i32},  {27, "I64", dtype::i64},
    { 2, "Q4_0",   {},  32,  18, q4_0},
    { 3, "Q4_1",   {},  32,  20, q4_1},
    { 6, "Q5_0",   {},  32,  22, q5_0},
    { 7, "Q5_1",   {},  32,  24, q5_1},
    { 8, "Q8_0",   {},  32,  34, q8_0},
    {10, "Q2_K",   {}, 256,  84, q2_k},
    {11, "Q3_K",   {}, 256, 110, q3_k},
    {12, "Q4_K",   {}, 256, 144, q4_k},
    {13, "Q5_K",   {}, 256, 176, q5_k},
    {14, "Q6_K",   {}, 256, 210, q6_k},
    {20, "IQ4_NL", {},  32,  18, iq4_nl},
    {23, "IQ4_XS", {}, 256, 136, iq4_xs},
    {34, "TQ1_0",  {}, 256,  54, tq1_0},
    {35, "TQ2_0",  {}, 256,  66, tq2_0},
    {39, "MXFP4",  {},  32,  17, mxfp4},
    {40, "NVFP4",  {},  64,  36, nvfp4},
    {9, "Q8_1"}, {15, "Q8_K"}, {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},
    {22, "IQ2_S"}, {29, "IQ1_M"}, {41, "Q1_0"},
};
// clang-format on

}  // namespace

const gguf_type* find_gguf_type(std::uint32_t id) {
  for (const gguf_type& type : types) {
    if (type.id == id) return &type;
  }
  return nullptr;
}

}  // namespace kernelscope::io
