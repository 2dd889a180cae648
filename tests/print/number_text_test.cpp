#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <random>

#include "kernelscope/scalar.hpp"

namespace ks = kernelscope;
using ks::dtype;

namespace {

std::string text_of(dtype type, double value) { return ks::to_string(ks::scalar{type, ks::encode(type, value)}); }

TEST(number_text, every_narrow_code_reads_back) {
  for (const dtype type : ks::all_dtypes) {
    if (!ks::is_floating(type) || ks::info(type).bits > 16) continue;
    for (std::uint64_t code = 0; code >> ks::info(type).bits == 0; ++code) {
      const std::string text = ks::to_string(ks::scalar{type, code});
      if (std::isnan(ks::decode(type, code))) {
        ASSERT_EQ(text, "nan");
        continue;
      }
      ASSERT_EQ(ks::encode(type, std::strtod(text.c_str(), nullptr)), code) << ks::info(type).name << " " << text;
      ASSERT_EQ(ks::encode(type, std::strtof(text.c_str(), nullptr)), code) << ks::info(type).name << " " << text;
      ASSERT_LE(text.size(), 11U) << text;
    }
  }
}

TEST(number_text, wide_floats_read_back) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 20000; ++i) {
    const ks::scalar wide{dtype::f64, random()}, single{dtype::f32, random() >> 32};
    if (std::isnan(wide) || std::isnan(single)) continue;
    ASSERT_EQ(std::strtod(ks::to_string(wide).c_str(), nullptr), wide);
    ASSERT_EQ(std::strtof(ks::to_string(single).c_str(), nullptr), single);
  }
}

TEST(number_text, numbers_that_other_printers_get_wrong) {
  EXPECT_EQ(ks::to_string(ks::scalar{dtype::i64, 0x7FFFFFFFFFFFFFFF}), "9223372036854775807");
  EXPECT_EQ(ks::to_string(ks::scalar{dtype::i64, 0x8000000000000000}), "-9223372036854775808");
  EXPECT_EQ(text_of(dtype::u32, 4000000000.0), "4000000000");
  EXPECT_EQ(text_of(dtype::i4, -8), "-8");
  EXPECT_EQ(text_of(dtype::boolean, 1), "true");
  EXPECT_EQ(text_of(dtype::f64, 0.1 + 0.2), "0.30000000000000004");
  for (const dtype type : {dtype::f64, dtype::f32, dtype::bf16}) {
    EXPECT_EQ(text_of(type, 1e-8), "1e-08");
    EXPECT_EQ(text_of(type, -0.0), "-0");
    EXPECT_EQ(text_of(type, 0.1), "0.1");
    EXPECT_EQ(text_of(type, 1e20), "1e+20");
    EXPECT_EQ(text_of(type, -INFINITY), "-inf");
  }
}

TEST(number_text, short_exact_values_are_not_rounded) {
  EXPECT_EQ(text_of(dtype::e4m3fn, 448), "448");
  EXPECT_EQ(text_of(dtype::e4m3fn, 1.125), "1.125");
  EXPECT_EQ(text_of(dtype::e8m0, 0.25), "0.25");
  EXPECT_EQ(text_of(dtype::f16, 65504), "65504");
}

}  // namespace
