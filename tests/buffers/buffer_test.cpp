#include "kernelscope/buffer.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "backend/elementwise_ops/filling.hpp"
#include "buffers/samples.hpp"
#include "kernelscope/compare.hpp"
#include "kernelscope/fill.hpp"
#include "support/expect_error.hpp"

using ks::dtype;
using ks::memory;

namespace {

ks::buffer checked(dtype type, const ks::dims& shape) {
  return {memory::host, type, shape, ks::buffer_options::checked()};
}

TEST(buffer, compare_counts_what_was_never_written) {
  for (const dtype type : {dtype::f32, dtype::bf16, dtype::e4m3fn, dtype::i32}) {
    const ks::buffer reference(memory::host, type, {5, 8}), out = checked(type, {5, 8});
    ks::fill(reference, 1);
    ks::fill(out.view().slice(0, 0, 4), 1);
    EXPECT_EQ(ks::compare(reference, out).unwritten_count, 8);
    EXPECT_EQ(ks::compare(reference, ks::buffer(memory::host, out)).unwritten_count, 8);
    out.check_guards();
  }
}

TEST(buffer, guards_name_the_elements_overrun) {
  const ks::buffer out = checked(dtype::f32, {3, 5});
  out.data<float>()[15] = 0;
  EXPECT_ERROR(out.check_guards(), "[3, 5] f32 (15 elements) was written past its end, at element 15");
  out.data<float>()[-2] = out.data<float>()[17] = 0;
  EXPECT_ERROR(out.check_guards(), "before its start, at element -2, and past its end, at elements 15 to 17");
  out.data<float>()[15 + 1023] = 0;
  EXPECT_ERROR(out.check_guards(), "to 1038 (and perhaps beyond the guard zone)");
  EXPECT_ERROR(ks::buffer(memory::host, dtype::f32, {1}).check_guards(), "no guard zones");
}

TEST(buffer, a_copy_from_one_guard_zone_to_another_shows) {
  const ks::buffer in = checked(dtype::f32, {7}), out = checked(dtype::f32, {7});
  EXPECT_TRUE(std::isnan(in.data<float>()[7]) && std::isnan(in.data<float>()[-1]));
  std::memcpy(out.data(), in.data(), 8 * sizeof(float));
  EXPECT_ERROR(out.check_guards(), "at element 7");
}

TEST(buffer, is_aligned_typed_and_movable) {
  ks::buffer first(memory::host, dtype::f32, {3}, {.guard_bytes = 5, .alignment = 4096});
  void* address = first.data();
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(address) % 4096, 0U);
  EXPECT_ERROR(first.data<int>(), "asked for i32 elements; expected f32");
  const ks::buffer second = std::exchange(first, {});
  EXPECT_EQ(second.data<float>(), address);
  EXPECT_EQ(first.view().size(), 0);
  second.check_guards();
  checked(dtype::u4, {0}).check_guards();
  EXPECT_ERROR(ks::buffer(memory::host, dtype::f32, {1}, {.alignment = 48}), "a power of two");
  EXPECT_ERROR(ks::buffer(memory::host, dtype::f32, {-1}), "negative length");
}

/// Kolmogorov and Smirnov's statistic, which chance takes past 1.95 one time in a thousand.
template <class Distribution>
double distance_from(std::vector<double> values, const Distribution& share_below) {
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  double widest = 0, seen = 0;
  for (const double value : values) widest = std::max(widest, std::abs(share_below(value) - ++seen / count));
  return widest * std::sqrt(count);
}

TEST(fill, draws_from_the_distribution_asked_for) {
  const ks::buffer out(memory::host, dtype::f64, {50000});
  ks::fill_uniform(out, -2, 6, 1);
  EXPECT_LT(distance_from(values_of(out), [](double x) { return (x + 2) / 8; }), 1.95);
  ks::fill_normal(out, 3, 2, 1);
  EXPECT_LT(distance_from(values_of(out), [](double x) { return std::erfc((3 - x) / 2 / std::sqrt(2.0)) / 2; }), 1.95);
  for (int step = 1; step < 1000; ++step) {
    const double x = std::pow(0.93, step);
    EXPECT_NEAR(ks::elementwise_ops::reproducible_log(x), std::log(x), 1e-13);
  }
}

TEST(fill, whole_numbers_are_equally_likely_and_include_both_ends) {
  const ks::buffer out(memory::host, dtype::i4, {16000});
  ks::fill_uniform(out, -8, 7, 5);
  std::map<double, int> counts;
  for (const double value : values_of(out)) ++counts[value];
  EXPECT_EQ(counts.size(), 16U);
  for (const auto& [value, count] : counts) EXPECT_NEAR(count, 1000, 125) << value;
}

TEST(fill, depends_on_the_seed_and_index_but_not_the_strides) {
  const ks::buffer a(memory::host, dtype::f32, {30, 20}), b(memory::host, dtype::f32, {20, 30});
  ks::fill_normal(a, 0, 1, 7);
  ks::fill_normal(b.view().transpose(0, 1), 0, 1, 7);
  EXPECT_EQ(codes_of(a), codes_of(b.view().transpose(0, 1)));
  ks::fill_normal(b, 0, 1, 8);
  const std::vector<double> first = values_of(a), second = values_of(b);
  EXPECT_EQ(std::ranges::find_first_of(first, second), first.end());
}

TEST(fill, refuses_ranges_that_the_dtype_cannot_hold) {
  EXPECT_ERROR(ks::fill_uniform(checked(dtype::u8, {1}), -1, 3, 0), "within 0 to 255");
  EXPECT_ERROR(ks::fill_uniform(checked(dtype::i8, {1}), 0.2, 0.8, 0), "holds a whole number");
  EXPECT_ERROR(ks::fill_uniform(checked(dtype::e4m3fn, {1}), 0, 500, 0), "within -448 to 448");
  EXPECT_ERROR(ks::fill_uniform(checked(dtype::f32, {1}), NAN, 1, 0), "expected a rising range");
  EXPECT_ERROR(ks::fill_normal(checked(dtype::f32, {1}), 0, -1, 0), "a stddev of 0 or more");
}

}  // namespace
