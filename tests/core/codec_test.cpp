#include "kernelscope/codec.hpp"

#include <cmath>
#include <cstdlib>
#include <limits>
#include <map>
#include <random>

#include "core/layout.hpp"
#include "kernelscope/load.hpp"
#include "kernelscope/narrow_float.hpp"
#include "support/expect_error.hpp"

namespace {

using ks::dtype;

bool same(double a, double b) { return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b); }

/// test_codes.py writes the tables with ml_dtypes, and runs these.
class code_tables : public testing::Test {
 protected:
  void SetUp() override {
    const char* path = std::getenv("KERNELSCOPE_TEST_CODES");
    if (path == nullptr) GTEST_SKIP() << "run by test_codes.py";
    for (const ks::stored_tensor& tensor : ks::load(path).tensors) tables_[tensor.name] = tensor.read();
  }

  ks::layout table(dtype type, const std::string& kind) const {
    const auto found = tables_.find(ks::info(type).name + ("." + kind));
    return found == tables_.end() ? ks::layout{} : ks::collapse(found->second.view);
  }

  static double number(const ks::layout& floats, std::int64_t i) {
    return ks::detail::bit_cast<float>(static_cast<std::uint32_t>(floats.code_at(i)));
  }

 private:
  std::map<std::string, ks::loaded_tensor> tables_;
};

TEST_F(code_tables, every_code_decodes) {
  for (const dtype type : ks::all_dtypes) {
    if (!ks::is_floating(type) || ks::info(type).bits > 16) continue;
    const ks::layout values = table(type, "values");
    ASSERT_EQ(values.size, 1 << ks::info(type).bits) << ks::info(type).name;
    for (std::int64_t code = 0; code < values.size; ++code) {
      ASSERT_TRUE(same(ks::decode(type, code), number(values, code))) << ks::info(type).name << " code " << code;
    }
  }
}

TEST_F(code_tables, every_boundary_rounds) {
  for (const dtype type : ks::all_dtypes) {
    if (!ks::is_floating(type) || ks::info(type).bits > 8) continue;
    const ks::layout inputs = table(type, "inputs");
    ASSERT_GT(inputs.size, 0) << ks::info(type).name;
    for (const auto& [kind, rule] :
         {std::pair{"codes", ks::overflow::nonfinite}, {"saturated", ks::overflow::saturate}}) {
      const ks::layout codes = table(type, kind);
      for (std::int64_t i = 0; i < inputs.size; ++i) {
        const std::uint64_t code = ks::encode(type, number(inputs, i), rule);
        ASSERT_TRUE(same(ks::decode(type, code), ks::decode(type, codes.code_at(i))))
            << ks::info(type).name << " " << kind << " of " << number(inputs, i) << " gave code " << code;
      }
    }
  }
}

TEST(codec, f32_rounds_as_the_processor_does) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 100000; ++i) {
    // Few mantissa bits beyond f32's, so that ties are common.
    const double value = std::ldexp(static_cast<double>(static_cast<std::int64_t>(random()) >> 37),
                                    static_cast<int>(random() % 300) - 185);
    if (std::abs(value) > std::numeric_limits<float>::max()) continue;
    ASSERT_EQ(ks::encode(dtype::f32, value), ks::detail::bit_cast<std::uint32_t>(static_cast<float>(value))) << value;
  }
}

TEST(codec, sixteen_bit_ties_go_to_the_even_code) {
  for (const dtype type : {dtype::f16, dtype::bf16}) {
    for (std::uint64_t code = 0; std::isfinite(ks::decode(type, code + 1)); ++code) {
      const double tie = (ks::decode(type, code) + ks::decode(type, code + 1)) / 2;
      ASSERT_EQ(ks::encode(type, tie), code + code % 2);
      ASSERT_EQ(ks::encode(type, std::nextafter(tie, 0)), code);
      ASSERT_EQ(ks::encode(type, -std::nextafter(tie, INFINITY)), 0x8000 + code + 1);
    }
  }
}

TEST(codec, overflow_follows_the_named_rule) {
  EXPECT_TRUE(std::isnan(ks::e4m3fn(1000)));
  EXPECT_EQ(ks::e4m3fn(1000, ks::overflow::saturate), 448);
  EXPECT_EQ(ks::e5m2(-1e6), -INFINITY);
  EXPECT_EQ(ks::e5m2(-1e6, ks::overflow::saturate), -57344);
  EXPECT_EQ(ks::f16(65520), INFINITY);
  EXPECT_EQ(ks::f16(65519.9), 65504);
}

TEST(codec, integers_round_to_even_and_saturate) {
  EXPECT_EQ(ks::encode(dtype::i8, 2.5), 2U);
  EXPECT_EQ(ks::encode(dtype::i8, -3.5), 0xFCU);
  EXPECT_EQ(ks::decode(dtype::i4, ks::encode(dtype::i4, -100)), -8);
  EXPECT_EQ(ks::encode(dtype::u4, 100), 15U);
  EXPECT_EQ(ks::encode(dtype::u64, 1e30), UINT64_MAX);
  EXPECT_EQ(ks::encode(dtype::i64, 0x1p63), std::uint64_t{INT64_MAX});
  EXPECT_EQ(ks::encode(dtype::u8, -1), 0U);
  EXPECT_EQ(ks::encode(dtype::i32, NAN), 0U);
  EXPECT_EQ(ks::decode(dtype::u32, 4000000000U), 4e9);
}

TEST(dtype, names_parse) {
  for (const dtype type : ks::all_dtypes) EXPECT_EQ(ks::parse_dtype(ks::info(type).name), type);
  EXPECT_EQ(ks::parse_dtype("BFloat16"), dtype::bf16);
  EXPECT_ERROR(ks::parse_dtype("fp8"), "unknown name \"fp8\"; expected one of f64 f32");
}

TEST(dtype, visit_gives_the_dtype_at_compile_time) {
  for (const dtype type : ks::all_dtypes) {
    EXPECT_EQ(ks::visit(type, [](auto known) { return ks::dtype_constant<known()>::value; }), type);
  }
}

}  // namespace
