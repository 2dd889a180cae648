#include "kernelscope/convert.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/elementwise_ops/group_conversion.hpp"
#include "backend/elementwise_ops/in_range.hpp"
#include "buffers/samples.hpp"
#include "kernelscope/fill.hpp"
#include "kernelscope/narrow_float.hpp"
#include "support/expect_error.hpp"

using ks::dtype;
using ks::memory;

namespace {

/// `long double` holds every value of every dtype.
long double exact_value(dtype type, std::uint64_t code) {
  if (type == dtype::i64) return static_cast<std::int64_t>(code);
  return type == dtype::u64 ? static_cast<long double>(code) : ks::decode(type, code);
}

/// Rounding by arithmetic on the format's description, sharing nothing with the encoder. Not for e8m0.
long double rounded_to(dtype type, long double value, ks::overflow rule) {
  const ks::dtype_info format = ks::info(type);
  if (type == dtype::boolean) return value != 0 ? 1 : 0;
  if (!ks::is_floating(type)) {
    const bool is_signed = format.kind == ks::dtype_kind::signed_integer;
    const long double limit = std::ldexp(1.0L, format.bits - (is_signed ? 1 : 0));
    return std::isnan(value) ? 0 : std::clamp(std::nearbyint(value), is_signed ? -limit : 0, limit - 1);
  }
  const bool all_finite = format.specials == ks::special_values::none;
  if (std::isnan(value)) return all_finite ? 0 : value;
  const int exponent = std::isfinite(value) ? std::max(std::ilogb(value), 1 - format.bias) : 0;
  const long double step = std::ldexp(1.0L, exponent - format.mantissa_bits);
  const long double rounded = std::nearbyint(value / step) * step;
  const long double largest = ks::decode(type, ks::detail::largest_finite_code(format));
  if (std::abs(rounded) <= largest) return rounded;
  if (rule == ks::overflow::saturate || all_finite) return std::copysign(largest, value);
  return format.specials == ks::special_values::ieee ? value * INFINITY : NAN;
}

void expect_rounds_once(const ks::tensor_view& source, dtype to, ks::overflow rule) {
  const ks::buffer result(memory::host, to, source.shape(), ks::buffer_options::checked());
  ks::convert(source, result, rule);
  result.check_guards();
  const std::vector<std::uint64_t> inputs = codes_of(source), outputs = codes_of(result);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const long double input = exact_value(source.type(), inputs[i]), got = exact_value(to, outputs[i]);
    const long double expected = rounded_to(to, input, rule);
    if (got == expected || (std::isnan(got) && std::isnan(expected))) continue;
    FAIL() << ks::info(source.type()).name << " " << input << " gave " << ks::info(to).name << " " << got;
  }
}

TEST(convert, every_pair_of_dtypes_rounds_once) {
  for (const dtype from : ks::all_dtypes) {
    const ks::buffer source = random_codes(from, {701});
    for (const dtype to : ks::all_dtypes) {
      if (to == dtype::e8m0) continue;
      expect_rounds_once(source, to, ks::overflow::nonfinite);
      expect_rounds_once(source, to, ks::overflow::saturate);
    }
  }
}

TEST(convert, a_64_bit_integer_just_past_a_tie_rounds_up) {
  const std::int64_t values[] = {(1LL << 60) + (1LL << 36) + 1, -(1LL << 60) - (1LL << 52) - 1};
  float single = 0;
  ks::bf16 brain{};
  ks::convert(ks::view(values, {}), ks::view(&single, {}));
  ks::convert(ks::view(values + 1, {}), ks::view(&brain, {}));
  EXPECT_EQ(single, 0x1p60F + 0x1p37F);
  EXPECT_EQ(brain, -0x1p60F - 0x1p53F);
}

TEST(convert, to_e8m0_ties_go_up) {
  const float values[] = {1, 1.49F, 1.5F, 0x1p-127F, 0x1p127F, -1};
  const ks::buffer result(memory::host, dtype::e8m0, {6});
  ks::convert(ks::view(values, {6}), result);
  EXPECT_EQ(codes_of(result), (std::vector<std::uint64_t>{127, 127, 128, 0, 254, 255}));
}

template <dtype Type>
void expect_fast_codec_agrees() {
  for (std::uint32_t code = 0; code >> ks::info(Type).bits == 0; ++code) {
    const auto value = static_cast<float>(ks::decode(Type, code)),
               next = static_cast<float>(ks::decode(Type, code + 1));
    if (!std::isfinite(value) || !std::isfinite(next)) continue;
    const float tie = value / 2 + next / 2;
    for (const float input : {value, std::nextafter(tie, value), tie, std::nextafter(tie, next)}) {
      ASSERT_EQ(ks::elementwise_ops::encode_in_range<Type>(input), ks::encode(Type, input)) << input;
    }
  }
}

TEST(convert, the_fast_codec_agrees_at_every_code_and_tie) {
  expect_fast_codec_agrees<dtype::f16>();
  expect_fast_codec_agrees<dtype::bf16>();
  expect_fast_codec_agrees<dtype::e4m3fn>();
  expect_fast_codec_agrees<dtype::e5m2>();
}

/// Calls a function of the source's and the result's bytes for each group of `length` elements.
void expect_groups_as_on_the_host(const ks::tensor_view& source, dtype to, ks::overflow rule, int length,
                                  const std::function<void(const char*, char*)>& convert_group) {
  const ks::buffer expected(memory::host, to, source.shape()), actual(memory::host, to, source.shape());
  ks::convert(source, expected, rule);
  for (std::int64_t first = 0; first < source.size(); first += length) {
    convert_group(static_cast<const char*>(source.data()) + first * ks::info(source.type()).bits / 8,
                  static_cast<char*>(actual.data()) + first * ks::info(to).bits / 8);
  }
  EXPECT_EQ(std::memcmp(expected.data(), actual.data(), expected.view().size_bytes()), 0)
      << ks::info(source.type()).name << " to " << ks::info(to).name << ", rule " << static_cast<int>(rule);
}

TEST(convert, the_devices_conversions_of_groups_give_the_hosts_codes) {
  namespace ops = ks::elementwise_ops;
  for (const dtype from : ks::all_dtypes) {
    const ks::buffer source = hard_codes(from, 2048);
    for (const dtype to : ks::all_dtypes) {
      for (const auto rule : {ks::overflow::nonfinite, ks::overflow::saturate}) {
        if (from == to && rule == ks::overflow::nonfinite) continue;
        ops::visit_width(ks::info(from).bits, [&](auto from_bits) {
          ops::visit_width(ks::info(to).bits, [&](auto to_bits) {
            const ops::group_conversion<from_bits, to_bits> conversion(from, to, rule);
            expect_groups_as_on_the_host(source, to, rule, conversion.length, [&](const char* in, char* out) {
              typename decltype(conversion)::input codes;
              std::memcpy(&codes, in, sizeof codes);
              const auto converted = conversion(codes);
              std::memcpy(out, &converted, sizeof converted);
            });
          });
        });
      }
    }
  }
}

TEST(convert, spans_many_tasks_and_follows_strides) {
  const ks::buffer source = random_codes(dtype::f32, {500, 301});
  expect_rounds_once(source.view().transpose(0, 1), dtype::f16, ks::overflow::nonfinite);

  const std::vector<int> values{1, 2, 3, 4, 5, 6};
  std::vector<double> out(8, -1);
  ks::convert(ks::view(values.data(), {2, 3}), ks::view(out.data() + 3, {2, 3}, {4, -1}));
  EXPECT_EQ(out, (std::vector<double>{-1, 3, 2, 1, -1, 6, 5, 4}));
}

TEST(convert, keeps_the_neighbours_of_packed_elements) {
  for (const dtype type : {dtype::u4, dtype::e2m3}) {
    for (int begin = 0; begin < 5; ++begin) {
      for (int end = begin; end < 10; ++end) {
        const ks::buffer target = random_codes(type, {12}), source = random_codes(type, {end - begin}, 2);
        std::vector<std::uint64_t> expected = codes_of(target);
        std::ranges::copy(codes_of(source), expected.begin() + begin);
        ks::convert(source, target.view().slice(0, begin, end));
        ASSERT_EQ(codes_of(target), expected);
      }
    }
  }
  unsigned char rows[] = {0xFF, 0xFF, 0xFF, 0xFF};
  ks::fill(ks::view(rows, dtype::u4, {2, 4}).slice(1, 0, 3), 1);
  EXPECT_EQ(values_of(ks::view(rows, {4})), (std::vector<double>{0x11, 0xF1, 0x11, 0xF1}));
  EXPECT_ERROR(ks::fill(ks::view(rows, dtype::u4, {8}).slice(0, 0, 8, 2), 1), "rows that each start a byte");
}

TEST(convert, overlapping_tensors_are_read_before_they_are_written) {
  std::vector<int> values{1, 2, 3, 4};
  const auto square = ks::view(values.data(), {2, 2});
  ks::convert(square.transpose(0, 1), square);
  EXPECT_EQ(values, (std::vector<int>{1, 3, 2, 4}));
  const auto as_floats = ks::view(values.data(), dtype::f32, {2, 2});
  ks::convert(square, as_floats);
  EXPECT_EQ(values_of(as_floats), (std::vector<double>{1, 3, 2, 4}));
}

TEST(convert, refuses_a_destination_that_cannot_be_written) {
  float values[4] = {};
  const auto source = ks::view(static_cast<const float*>(values), {4});
  EXPECT_ERROR(ks::convert(source, source), "read-only");
  EXPECT_ERROR(ks::convert(source, ks::view(values, {2, 2})), "is [2, 2]; expected the source's shape, [4]");
  EXPECT_ERROR(ks::convert(source, ks::view(values, {4}, {0})), "elements that do not overlap");
}

TEST(merge_split_k, keeps_the_sum_in_f32) {
  // In f16, 2048 + 1 is 2048.
  const ks::f16 parts[] = {ks::f16(2048), ks::f16(1), ks::f16(1), ks::f16(1), ks::f16(1)};
  ks::f16 merged{};
  ks::merge_split_k(ks::view(parts, {5}), ks::view(&merged, {}));
  EXPECT_EQ(merged, 2052);

  const int whole[] = {INT32_MAX, INT32_MAX, 1};
  std::int64_t total = 0;
  ks::merge_split_k(ks::view(whole, {3}), ks::view(&total, {}));
  EXPECT_EQ(total, UINT32_MAX);
  EXPECT_ERROR(ks::merge_split_k(ks::view(whole, {3}), ks::view(&total, {1})), "each [1]");
  EXPECT_ERROR(ks::merge_split_k(ks::view(&total, {1}), ks::view(&merged, {})), "up to 32 bits");
}

TEST(merge_split_k, takes_fused_qkv_in_either_layout) {
  std::vector<float> parts(12), merged(6), k(2);
  std::iota(parts.begin(), parts.end(), 0.0F);
  ks::merge_split_k(ks::view(parts.data(), {3, 2, 2}).transpose(0, 1), ks::view(merged.data(), {3, 2}));
  EXPECT_EQ(merged, (std::vector<float>{0 + 2, 1 + 3, 4 + 6, 5 + 7, 8 + 10, 9 + 11}));
  ks::merge_split_k(ks::view(parts.data(), {2, 6}).slice(1, 2, 4), ks::view(k));
  EXPECT_EQ(k, (std::vector<float>{2 + 8, 3 + 9}));
}

TEST(gather_pages, follows_the_block_table) {
  std::vector<int> cache(4 * 2 * 3);
  std::iota(cache.begin(), cache.end(), 0);
  const auto pages = ks::view(cache.data(), {4, 2, 3}).named({"page", "dim", "slot"}).transpose(1, 2);
  const std::vector<int> table{3, 1, -1};
  const ks::buffer tokens = ks::gather_pages(pages, ks::view(table), 4);
  EXPECT_EQ(tokens.view().shape(), (ks::dims{4, 2}));
  EXPECT_EQ(tokens.view().axis("dim"), 1);
  EXPECT_EQ(values_of(tokens), (std::vector<double>{18, 21, 19, 22, 20, 23, 6, 9}));
  EXPECT_EQ(ks::gather_pages(pages, ks::view(table), 0).view().size(), 0);
  EXPECT_ERROR(ks::gather_pages(pages, ks::view(table), 7), "block_table[2] is -1; expected 0 to 3");
  EXPECT_ERROR(ks::gather_pages(pages, ks::view(table), 10), "10 tokens; expected 0 to 9");
  EXPECT_ERROR(ks::gather_pages(pages, ks::view(table.data(), {1, 3}), 1), "select a sequence");
}

}  // namespace
