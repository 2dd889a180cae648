#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "kernelscope/kernel/aligned_vector.hpp"
#include "kernelscope/kernel/divider.hpp"
#include "kernelscope/kernel/integer.hpp"
#include "kernelscope/kernel/search.hpp"
#include "kernelscope/kernel/strided_range.hpp"
#include "kernelscope/kernel/vector_width.hpp"
#include "kernelscope/narrow_float.hpp"
#include "support/expect_error.hpp"

namespace {

/// The values around every power of two, of both signs, and seeded ones of every length.
template <class T>
std::vector<T> hard_values(int random_count) {
  std::vector<T> values;
  for (int bit = 0; bit < 8 * static_cast<int>(sizeof(T)); ++bit) {
    for (std::uint64_t near = 0; near < 5; ++near) {
      values.push_back(static_cast<T>((std::uint64_t{1} << bit) + near - 2));
      values.push_back(static_cast<T>(2 - near - (std::uint64_t{1} << bit)));
    }
  }
  std::mt19937_64 random(1);
  for (int i = 0; i < random_count; ++i) {
    const auto bits = static_cast<T>(random());
    values.push_back(bits >> random() % (8 * sizeof(T)));
  }
  return values;
}

template <class T>
class divider : public testing::Test {};
using divider_types = testing::Types<std::uint32_t, std::int32_t, std::uint64_t, std::int64_t>;
TYPED_TEST_SUITE(divider, divider_types);

template <class T>
bool agrees(T n, const ks::divider<T>& by) {
  const __int128_t d = by.divisor();
  return n / by == static_cast<T>(n / d) && n % by == static_cast<T>(n % d) && by.divmod(n).quotient == n / by &&
         by.divmod(n).remainder == n % by;
}

TYPED_TEST(divider, equals_built_in_division_on_hard_pairs) {
  const auto values = hard_values<TypeParam>(100);
  for (const TypeParam d : values) {
    if (d == 0) continue;
    const ks::divider<TypeParam> by(d);
    for (const TypeParam n : values) ASSERT_TRUE(agrees(n, by)) << n << " / " << d;
  }
}

// A reciprocal's error grows with the numerator, and shows first beside a multiple of the divisor.
TYPED_TEST(divider, is_exact_beside_the_extreme_multiples) {
  using limits = std::numeric_limits<TypeParam>;
  for (const TypeParam d : hard_values<TypeParam>(20000)) {
    if (d == 0) continue;
    const ks::divider<TypeParam> by(d);
    for (const __int128_t end : {limits::max(), limits::min()}) {
      for (const int near : {-1, 0, 1}) {
        const auto n = static_cast<TypeParam>(end / d * d + near);
        ASSERT_TRUE(agrees(n, by)) << n << " / " << d;
      }
    }
  }
}

TYPED_TEST(divider, refuses_zero_and_cannot_be_given_it_later) {
  EXPECT_ERROR(ks::divider<TypeParam>{0}, "the divisor is 0");
  static_assert(!std::is_assignable_v<ks::divider<TypeParam>&, TypeParam>);
  static_assert(std::is_trivially_copyable_v<ks::divider<TypeParam>>);
  static_assert(100 / ks::divider<TypeParam>(7) == 14 && 100 / ks::divider<TypeParam>() == 100);
}

TEST(divider_range, refuses_a_divisor_that_its_type_cannot_hold) {
  EXPECT_ERROR(ks::divider<std::uint32_t>{(std::int64_t{1} << 32) + 3}, "4294967299; expected a value of u32");
  EXPECT_ERROR(ks::divider<std::uint64_t>{-3}, "-3; expected a value of u64");
  EXPECT_ERROR(ks::divider<int>{4000000000U}, "4000000000; expected a value of i32");
}

TEST(rounding, finds_the_nearest_multiples) {
  for (int value = -40; value <= 40; ++value) {
    for (int multiple = 1; multiple <= 9; ++multiple) {
      int up = value, down = value;
      while (up % multiple != 0) ++up;
      while (down % multiple != 0) --down;
      ASSERT_EQ(ks::round_up(value, multiple), up);
      ASSERT_EQ(ks::round_down(value, multiple), down);
      ASSERT_EQ(ks::ceil_div(value, multiple), up / multiple);
    }
  }
}

TEST(rounding, does_not_overflow_at_the_top_of_a_type) {
  EXPECT_EQ(ks::ceil_div(INT32_MAX, 256), 1 << 23);
  EXPECT_EQ(ks::ceil_div(UINT64_MAX, 2), std::uint64_t{1} << 63);
  EXPECT_EQ(ks::round_up(UINT32_MAX - 1, 5), UINT32_MAX);
  EXPECT_EQ(ks::round_down(UINT32_MAX, 256), 0xFFFFFF00U);
}

template <class Index>
void expect_range_as_wide_loop() {
  for (const Index count : hard_values<Index>(20)) {
    const auto size = static_cast<std::uint64_t>(count);
    for (const std::uint64_t step : {size / 3 + 1, size - 1, size, size + 1, size / 2 + (std::uint64_t{1} << 32)}) {
      if (step == 0) continue;
      for (const std::uint64_t first : {std::uint64_t{0}, step - 1, size - 1, size, std::uint64_t{1} << 32}) {
        __int128_t expected = first;
        for (const Index index : ks::detail::strided_range<Index>(first, step, count)) {
          ASSERT_TRUE(index == expected && expected < count) << first << " by " << step << " to " << +count;
          expected += step;
        }
        ASSERT_TRUE(expected >= count) << first << " by " << step << " to " << +count;
      }
    }
  }
}

TEST(strided_range, never_overflows_and_is_empty_for_a_negative_count) {
  expect_range_as_wide_loop<std::uint8_t>();
  expect_range_as_wide_loop<std::int16_t>();
  expect_range_as_wide_loop<std::int32_t>();
  expect_range_as_wide_loop<std::uint32_t>();
  expect_range_as_wide_loop<std::int64_t>();
  expect_range_as_wide_loop<std::uint64_t>();
}

template <class T>
void expect_min_max_rule() {
  const T nan(NAN), one(1.0), two(2.0), zero(0.0), negative_zero(-0.0);
  for (const bool swap : {false, true}) {
    const auto least = [&](T a, T b) -> double { return swap ? ks::min(b, a) : ks::min(a, b); };
    const auto most = [&](T a, T b) -> double { return swap ? ks::max(b, a) : ks::max(a, b); };
    EXPECT_TRUE(least(one, two) == 1 && most(one, two) == 2);
    EXPECT_TRUE(std::isnan(least(one, nan)) && std::isnan(most(one, nan)));
    EXPECT_TRUE(std::signbit(least(zero, negative_zero)) && !std::signbit(most(zero, negative_zero)));
  }
}

TEST(min_max, has_one_rule_for_every_float_type) {
  expect_min_max_rule<double>();
  expect_min_max_rule<float>();
  expect_min_max_rule<ks::f16>();
  expect_min_max_rule<ks::bf16>();
  expect_min_max_rule<ks::e4m3fn>();
  EXPECT_EQ(ks::max(INT64_MAX - 1, INT64_MAX), INT64_MAX);
  static_assert(std::is_same_v<decltype(ks::min(1, 2)), int>, "a reference could dangle");
}

TEST(bounds, equal_the_standard_ones) {
  std::mt19937 random(2);
  for (std::vector<int> sorted; sorted.size() < 40; sorted.push_back(static_cast<int>(random() % 20))) {
    std::ranges::sort(sorted);
    const auto count = static_cast<int>(sorted.size());
    for (double value = -1; value <= 20; value += 0.5) {  // NOLINT(bugprone-float-loop-counter): halves are exact
      ASSERT_EQ(ks::lower_bound(sorted.data(), count, value), std::ranges::lower_bound(sorted, value) - sorted.begin());
      ASSERT_EQ(ks::upper_bound(sorted.data(), count, value), std::ranges::upper_bound(sorted, value) - sorted.begin());
    }
  }
}

template <class T, int N>
std::vector<double> listed(const ks::aligned_vector<T, N>& vector) {
  return {vector.begin(), vector.end()};
}

TEST(aligned_vector, is_aligned_by_its_size_and_has_no_padding) {
  static_assert(alignof(ks::aligned_vector<float, 3>) == 4 && sizeof(ks::aligned_vector<float, 3>) == 12);
  static_assert(alignof(ks::aligned_vector<ks::f16, 6>) == 4 && alignof(ks::aligned_vector<ks::f16, 8>) == 16);
  static_assert(alignof(ks::aligned_vector<char, 2>) == 2 && alignof(ks::aligned_vector<double, 8>) == 16);
  static_assert(std::is_trivial_v<ks::aligned_vector<ks::bf16, 4>>);
  EXPECT_EQ(listed(ks::aligned_vector<ks::bf16, 3>::filled(2)), (std::vector<double>{2, 2, 2}));
}

TEST(aligned_vector, works_element_by_element) {
  using values = std::vector<double>;
  ks::aligned_vector<float, 3> a{1, -2, 4};
  const ks::aligned_vector<float, 3> b{2, 2, -8};
  EXPECT_EQ(listed(a + b), (values{3, 0, -4}));
  EXPECT_EQ(listed(a - b), (values{-1, -4, 12}));
  EXPECT_EQ(listed(a * b), (values{2, -4, -32}));
  EXPECT_EQ(listed(a / b), (values{0.5, -1, -0.5}));
  EXPECT_EQ(listed(8 / -a - 1), (values{-9, 3, -3}));
  EXPECT_EQ(listed(ks::min(a, b)), (values{1, -2, -8}));
  EXPECT_EQ(listed(ks::max(a, b)), (values{2, 2, 4}));
  EXPECT_EQ(listed((a += b) *= 0.5), (values{1.5, 0, -2}));
  EXPECT_EQ(listed(ks::vector_cast<int>(a)), (values{1, 0, -2}));
}

TEST(aligned_vector, rounds_narrow_floats_once) {
  // Through float, the first would lose its last bit and then round down as a tie.
  const ks::aligned_vector<double, 2> wide{1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-11};
  EXPECT_EQ(listed(ks::vector_cast<ks::f16>(wide)), (std::vector<double>{1 + 0x1p-10, 1}));
  // The scalar is beyond f16's range, and the product is not.
  EXPECT_EQ(listed(ks::aligned_vector<ks::f16, 1>::filled(0x1p-10) * 0x1p20F), std::vector<double>{1024});
}

TEST(vector_width, is_the_widest_that_every_pointer_and_stride_allows) {
  alignas(64) static float floats[32];
  alignas(64) static ks::f16 halves[32];
  const auto width = [](auto chosen) { return chosen(); };
  EXPECT_EQ(ks::alignment_of(floats + 8, 48, -24), 8);
  EXPECT_EQ(ks::alignment_of(floats + 8, halves + 2, 0), 2);
  EXPECT_EQ(ks::alignment_of(floats, 7U), 1);
  EXPECT_EQ(ks::alignment_of(std::int64_t{1} << 40, static_cast<float*>(nullptr)), 1 << 30);
  EXPECT_EQ(ks::dispatch_vector_width<float>(ks::alignment_of(floats), width), 4);
  EXPECT_EQ(ks::dispatch_vector_width<ks::f16>(ks::alignment_of(halves), width), 8);
  EXPECT_EQ(ks::dispatch_vector_width<char>(0, width), 16);
  EXPECT_EQ(ks::dispatch_vector_width<char>(6, width), 2);
  EXPECT_EQ(ks::dispatch_vector_width<float[3]>(64, width), 1);
  const auto* crooked = reinterpret_cast<const float*>(reinterpret_cast<std::uintptr_t>(floats) + 2);
  EXPECT_ERROR(ks::alignment_of(crooked), "2 bytes past a multiple of 4");
}

TEST(vector_width, is_1_for_a_pointer_that_is_less_aligned_than_its_element_is_long) {
  struct pair {
    float first, second;
  };
  EXPECT_EQ(ks::alignment_of(reinterpret_cast<const pair*>(0x1004)), 1);
  static_assert(alignof(ks::aligned_vector<pair, 1>) == 4 && alignof(ks::aligned_vector<pair, 2>) == 16);
}

}  // namespace
