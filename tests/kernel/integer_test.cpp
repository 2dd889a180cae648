#include "kernelscope/kernel/integer.hpp"

#include <limits>
#include <random>
#include <vector>

#include "kernelscope/kernel/divider.hpp"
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

}  // namespace
