#include "kernelscope/print.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <sstream>
#include <thread>
#include <vector>

#include "kernelscope/convert.hpp"
#include "support/expect_error.hpp"

using ks::dtype;

namespace {

template <class T = int>
std::vector<T> counting(std::size_t count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), T{0});
  return values;
}

/// Without the summary, and between newlines so that expected text can start a line.
std::string values_of(const ks::tensor_view& tensor, ks::print_options options = {}) {
  options.summary = false;
  const std::string text = ks::to_string(tensor, options);
  return text.substr(text.find('\n')) + "\n";
}

TEST(print, aligns_on_the_decimal_point_under_a_summary) {
  const float values[] = {1, -22.5F, 1e-8F, -0.0F, NAN, 300};
  EXPECT_EQ(ks::to_string(ks::view(values, {2, 3})),
            R"([2, 3] f32  min -22.5  max 300  mean 55.7  std 122.47  nan 1  zeros 1
          0        1        2
[0, :]    1      -22.5      1e-08
[1, :]   -0      nan      300)");
}

TEST(print, leaves_out_the_middle_but_sums_all) {
  const auto values = counting(100 * 50);
  EXPECT_EQ(values_of(ks::view(values.data(), {100, 50}), {.row_sums = true, .edge_items = 2}), R"(
            0     1  ...    48    49  |     sum     squares
[ 0, :]     0     1  ...    48    49  |    1225       40425
[ 1, :]    50    51  ...    98    99  |    3725      287925
...
[98, :]  4900  4901  ...  4948  4949  |  246225  1212545425
[99, :]  4950  4951  ...  4998  4999  |  248725  1237292925
)");
}

TEST(print, labels_rows_with_their_place_in_the_whole_tensor) {
  const auto values = counting(2 * 2 * 5 * 4);
  const auto q = ks::view(values.data(), {2, 2, 5, 4}).named({"batch", "seq", "head", "dim"});
  EXPECT_EQ(values_of(q, {.slice = "1, head=2:4, dim=::-2", .axes = "head, seq, dim"}), R"(
[1, :, 2:4, 3:0:-2]  [2, 2, 2] i32
[batch, seq, head, dim]   3   1
[    1,   0,    2,   :]  51  49
[    1,   1,    2,   :]  71  69

[    1,   0,    3,   :]  55  53
[    1,   1,    3,   :]  75  73
)");
}

TEST(print, row_sums_cover_what_a_slice_hides_and_own_up_to_nan) {
  const float values[] = {1, 2, 3, 4, NAN, 6};
  EXPECT_EQ(values_of(ks::view(values, {2, 3}), {.slice = ":, :1", .row_sums = true}), R"(
[:, 0:1]  [2, 1] f32
        0  |  sum  squares
[0, :]  1  |    6       14
[1, :]  4  |   10       52  (without 1 NaN or inf)
)");
}

TEST(print, first_k_is_shown_whole_and_never_reads_past_a_short_row) {
  const auto values = counting(3000);
  const std::string text = values_of(ks::view(values.data(), {100, 30}), {.slice = "..., :12"});
  EXPECT_NE(text.find("[ 0, :]     0     1     2     3     4     5     6     7     8     9    10    11\n"),
            std::string::npos);
  EXPECT_EQ(values_of(ks::view(values.data(), {2}), {.slice = ":20"}), "\n     0  1\n[:]  0  1\n");
}

TEST(print, continues_long_rows_below) {
  const auto values = counting(12);
  EXPECT_EQ(values_of(ks::view(values), {.line_width = 25}), R"(
[ 0:]   0   1   2   3   4
[ 5:]   5   6   7   8   9
[10:]  10  11
)");
  EXPECT_EQ(values_of(ks::view(values.data(), {2, 6}), {.line_width = 22}), R"(
         0   1   2   3
[0, :]   0   1   2   3
[1, :]   6   7   8   9

         4   5
[0, :]   4   5
[1, :]  10  11
)");
}

TEST(print, shows_digits_codes_and_bits) {
  const float values[] = {3.14159F, -2};
  EXPECT_EQ(values_of(ks::view(values, {}), {.digits = 3}), "\n3.14\n");
  EXPECT_EQ(values_of(ks::view(values + 1, {}), {.notation = ks::notation::hex}), "\n0xc0000000\n");
  const unsigned char packed[] = {0xB5, 0x01};
  EXPECT_EQ(values_of(ks::view(packed, dtype::e4m3fn, {}), {.notation = ks::notation::bits}), "\n1_0110_101\n");
  EXPECT_EQ(values_of(ks::view(packed, dtype::u16, {}), {.notation = ks::notation::bits}), "\n00000001_10110101\n");
  EXPECT_EQ(values_of(ks::view(packed, dtype::e2m1, {3}), {.slice = "1"}), "\n[1]  [] e2m1\n-1.5\n");
}

TEST(print, takes_every_dtype_and_rank) {
  const std::vector<double> ones(1 << ks::max_rank, 1);
  for (const dtype type : ks::all_dtypes) {
    for (ks::dims shape;; shape.push_back(2)) {
      const ks::buffer tensor(ks::memory::host, type, shape);
      ks::convert(ks::view(ones.data(), shape), tensor);
      const std::string text = values_of(tensor), ending = type == dtype::boolean ? "true\n" : "1\n";
      EXPECT_TRUE(text.ends_with(ending)) << text;
      EXPECT_EQ(std::ranges::count(text, ':'), tensor.view().size() / 2);
      if (shape.size() == ks::max_rank) break;
    }
  }
}

TEST(print, a_huge_tensor_gives_a_short_text) {
  const float one = 1;
  const auto tensor = ks::view(&one, {99, 99, 99, 99, 99, 99, 99, 99}, {0, 0, 0, 0, 0, 0, 0, 0});
  EXPECT_EQ(std::ranges::count(values_of(tensor), ':'), 64 * 6);
  EXPECT_ERROR(values_of(tensor, {.threshold = INT64_MAX}), "expected at most 4194304: take a slice");
  EXPECT_EQ(ks::to_string(ks::view(&one, {4, 0}), {"1, :"}), "[4, 0] f32  no elements");
}

TEST(print, errors_say_what_was_expected) {
  const auto values = counting(6);
  const auto x = ks::view(values.data(), {2, 3}).named({"seq", "dim"});
  EXPECT_ERROR(ks::to_string(x, {"2"}), "index 2 on axis 0 (seq) of [2, 3]; expected -2 to 1");
  EXPECT_ERROR(ks::to_string(x, {"head=1"}), "no axis is named \"head\"; expected one of seq, dim");
  EXPECT_ERROR(ks::to_string(x, {"0, 0, 0"}), "has 3 items; expected at most 2");
  EXPECT_ERROR(ks::to_string(x, {"dim=5:9"}), "selects nothing on axis 1 (dim) of [2, 3]; expected a range within 0:3");
  EXPECT_ERROR(ks::to_string(x, {"0, seq=1"}), "twice");
  EXPECT_ERROR(ks::to_string(x, {"..., ..."}), "at most once");
  EXPECT_ERROR(ks::to_string(x, {"7=1"}), "has no axis 7");
  for (const char* bad : {"a", "1:2:3:4", "::0", "1.5", ",1", "dim=", "99999999999999999999"}) {
    EXPECT_ERROR(ks::to_string(x, {bad}), "expected an index such as 3");
  }
  EXPECT_ERROR(ks::to_string(x, {.axes = "dim, dim"}), "expected each of the axes [0, 1] once");
  EXPECT_ERROR(ks::to_string(x, {.digits = 0}), "expected 1 to 17");
  EXPECT_ERROR(ks::to_string(x, {.edge_items = 0}), "expected at least 1");
  EXPECT_ERROR(ks::print(ks::view(static_cast<float*>(nullptr), {2})), "null pointer; expected the address of [2] f32");
}

TEST(print, threads_never_interleave_and_names_are_escaped) {
  const auto values = counting(64);
  const auto tensor = ks::view(values.data(), {8, 8});
  std::ostringstream out;
  ks::set_print_output(out);
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (int i = 0; i < 50; ++i) ks::print("a\x1b[2J", tensor);
      });
    }
  }
  ks::set_print_output(nullptr);
  std::ostringstream expected;
  for (int i = 0; i < 200; ++i) expected << "a\\x1b[2J  " << tensor << "\n";
  EXPECT_EQ(out.str(), expected.str());
}

TEST(print, goes_to_a_logger_or_standard_output) {
  const int seven = 7;
  std::vector<std::string> logged;
  ks::set_print_output([&](std::string_view text) { logged.emplace_back(text); });
  ks::print("x", ks::view(&seven, {}), {.summary = false});
  ks::set_print_output(nullptr);
  EXPECT_EQ(logged, std::vector<std::string>{"x  [] i32\n7\n"});
  testing::internal::CaptureStdout();
  ks::print(ks::view(&seven, {}), {.summary = false});
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "[] i32\n7\n");
}

}  // namespace
