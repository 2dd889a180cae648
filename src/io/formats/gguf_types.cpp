#include "io/formats/gguf_types.hpp"

#include <array>
#include <bit>
#include <cstring>

#include "io/formats/gguf_grids.hpp"
#include "kernelscope/codec.hpp"

// Each decoder works in f32, and multiplies in ggml's order, so that the values are ggml's to the last bit.

namespace kernelscope::io {
namespace {

using bytes = const unsigned char*;

/// The values in a block of the K-quants, which have a second level of scales.
constexpr int super_block = 256;

template <class Number>
Number number_at(bytes at) {
  Number value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

unsigned word_at(bytes at) { return number_at<std::uint16_t>(at); }

float half_at(bytes at) { return static_cast<float>(decode(dtype::f16, word_at(at))); }

/// ggml's way to pack fields of `Bits` bits: a run of `Run` bytes holds `Run` values in its lowest fields, the next
/// `Run` values in the fields above, and so on. Then comes the next run.
template <int Bits, int Run>
int field(bytes packed, int index) {
  constexpr int per_run = Run * 8 / Bits;
  return packed[index / per_run * Run + index % Run] >> (index % per_run / Run * Bits) & ((1 << Bits) - 1);
}

void q1_0(bytes block, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 128; ++i) out[i] = field<1, 1>(block + 2, i) != 0 ? scale : -scale;
}

void q2_0(bytes block, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 64; ++i) out[i] = scale * (field<2, 1>(block + 2, i) - 1);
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

/// This and Q8_K also hold sums of their codes, which only speed up a product.
void q8_1(bytes block, float* out) {
  const float scale = half_at(block);
  for (int i = 0; i < 32; ++i) out[i] = scale * static_cast<std::int8_t>(block[4 + i]);
}

void q8_k(bytes block, float* out) {
  const auto scale = number_at<float>(block);
  for (int i = 0; i < super_block; ++i) out[i] = scale * static_cast<std::int8_t>(block[4 + i]);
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

/// IQ2 and IQ3 store each 8 or 4 values as a point of a grid of magnitudes, and a bit for each one's sign.
template <std::size_t Coordinates>
void signed_point(const std::array<std::int8_t, Coordinates>& point, float scale, unsigned signs, float* out) {
  for (std::size_t i = 0; i < Coordinates; ++i) out[i] = scale * point[i] * ((signs >> i & 1) != 0 ? -1.0F : 1.0F);
}

/// Of eight signs an even number are negative, so the lowest seven bits give all.
unsigned even_signs(unsigned packed) { return (packed & 127) | (std::popcount(packed & 127) & 1) << 7; }

void iq2_xxs(bytes block, float* out) {
  const auto& grid = iq2_xxs_grid();
  const float scale = half_at(block);
  for (int point = 0; point < 32; ++point) {
    const bytes group = block + 2 + point / 4 * 8;
    const auto packed = number_at<std::uint32_t>(group + 4);
    signed_point(grid[group[point % 4]], scale * (0.5F + (packed >> 28)) * 0.25F, even_signs(packed >> point % 4 * 7),
                 out + 8 * point);
  }
}

void iq2_xs(bytes block, float* out) {
  const auto& grid = iq2_xs_grid();
  const float scale = half_at(block);
  for (int point = 0; point < 32; ++point) {
    const unsigned packed = word_at(block + 2 + 2 * point);
    const float group_scale = scale * (0.5F + field<4, 1>(block + 66, point / 2)) * 0.25F;
    signed_point(grid[packed & 511], group_scale, even_signs(packed >> 9), out + 8 * point);
  }
}

void iq2_s(bytes block, float* out) {
  const auto& grid = iq2_s_grid();
  const float scale = half_at(block);
  for (int point = 0; point < 32; ++point) {
    const int index = block[2 + point] | field<2, 1>(block + 66, point) << 8;
    const float group_scale = scale * (0.5F + field<4, 1>(block + 74, point / 2)) * 0.25F;
    signed_point(grid[index], group_scale, block[34 + point], out + 8 * point);
  }
}

void iq3_xxs(bytes block, float* out) {
  const auto& grid = iq3_xxs_grid();
  const float scale = half_at(block);
  for (int point = 0; point < 64; ++point) {
    const auto packed = number_at<std::uint32_t>(block + 66 + point / 8 * 4);
    const unsigned signs = even_signs(packed >> point / 2 % 4 * 7) >> point % 2 * 4;
    signed_point(grid[block[2 + point]], scale * (0.5F + (packed >> 28)) * 0.5F, signs, out + 4 * point);
  }
}

void iq3_s(bytes block, float* out) {
  const auto& grid = iq3_s_grid();
  const float scale = half_at(block);
  for (int point = 0; point < 64; ++point) {
    const int index = block[2 + point] | field<1, 1>(block + 66, point) << 8;
    const float group_scale = scale * (1 + 2 * field<4, 1>(block + 106, point / 8));
    signed_point(grid[index], group_scale, field<4, 1>(block + 74, point), out + 4 * point);
  }
}

/// IQ1 stores each 8 values as a point of a grid of -1, 0 and 1, which is shifted up or down by an eighth.
void shifted_point(const std::array<std::int8_t, 8>& point, float scale, bool down, float* out) {
  for (std::size_t i = 0; i < point.size(); ++i) out[i] = scale * (point[i] + (down ? -0.125F : 0.125F));
}

void iq1_s(bytes block, float* out) {
  const auto& grid = iq1_s_grid();
  const float scale = half_at(block);
  for (int point = 0; point < 32; ++point) {
    const unsigned packed = word_at(block + 34 + point / 4 * 2);
    const unsigned index = block[2 + point] | (packed >> point % 4 * 3 & 7) << 8;
    shifted_point(grid[index], scale * (2 * (packed >> 12 & 7) + 1), packed >> 15 != 0, out + 8 * point);
  }
}

/// The block's scale is an f16 in the top four bits of each of its four words of group scales.
void iq1_m(bytes block, float* out) {
  const auto& grid = iq1_s_grid();
  const bytes scales = block + 48;
  unsigned code = 0;
  for (int word = 0; word < 4; ++word) code |= word_at(scales + 2 * word) >> 12 << 4 * word;
  const auto scale = static_cast<float>(decode(dtype::f16, code));
  for (int point = 0; point < 32; ++point) {
    const int packed = field<4, 1>(block + 32, point);
    const unsigned group_scale = word_at(scales + point / 8 * 2) >> point / 2 % 4 * 3 & 7;
    shifted_point(grid[block[point] | (packed & 7) << 8], scale * (2 * group_scale + 1), packed >= 8, out + 8 * point);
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
    { 2, "Q4_0",    {},  32,  18, q4_0},
    { 3, "Q4_1",    {},  32,  20, q4_1},
    { 6, "Q5_0",    {},  32,  22, q5_0},
    { 7, "Q5_1",    {},  32,  24, q5_1},
    { 8, "Q8_0",    {},  32,  34, q8_0},
    { 9, "Q8_1",    {},  32,  36, q8_1},
    {10, "Q2_K",    {}, 256,  84, q2_k},
    {11, "Q3_K",    {}, 256, 110, q3_k},
    {12, "Q4_K",    {}, 256, 144, q4_k},
    {13, "Q5_K",    {}, 256, 176, q5_k},
    {14, "Q6_K",    {}, 256, 210, q6_k},
    {15, "Q8_K",    {}, 256, 292, q8_k},
    {16, "IQ2_XXS", {}, 256,  66, iq2_xxs},
    {17, "IQ2_XS",  {}, 256,  74, iq2_xs},
    {18, "IQ3_XXS", {}, 256,  98, iq3_xxs},
    {19, "IQ1_S",   {}, 256,  50, iq1_s},
    {20, "IQ4_NL",  {},  32,  18, iq4_nl},
    {21, "IQ3_S",   {}, 256, 110, iq3_s},
    {22, "IQ2_S",   {}, 256,  82, iq2_s},
    {23, "IQ4_XS",  {}, 256, 136, iq4_xs},
    {29, "IQ1_M",   {}, 256,  56, iq1_m},
    {34, "TQ1_0",   {}, 256,  54, tq1_0},
    {35, "TQ2_0",   {}, 256,  66, tq2_0},
    {39, "MXFP4",   {},  32,  17, mxfp4},
    {40, "NVFP4",   {},  64,  36, nvfp4},
    {41, "Q1_0",    {}, 128,  18, q1_0},
    {42, "Q2_0",    {},  64,  18, q2_0},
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
