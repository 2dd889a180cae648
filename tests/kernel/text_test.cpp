#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "kernel_log/records.hpp"
#include "kernelscope/kernel/log_record.hpp"
#include "kernelscope/kernel/print.hpp"
#include "kernelscope/kernel_log.hpp"
#include "kernelscope/narrow_float.hpp"
#include "support/expect_error.hpp"

namespace {

using ks::dtype;

std::string text_of(dtype type, std::uint64_t code) {
  const ks::detail::number_text text = ks::detail::text_of(type, code);
  return {text.characters, static_cast<std::size_t>(text.size)};
}

/// `to_string` finds its digits in another way: by std::to_chars, or by trial.
testing::AssertionResult prints_well(dtype type, std::uint64_t code) {
  const std::string text = text_of(type, code), expected = ks::to_string(ks::scalar{type, code});
  const bool reads_back = !ks::is_floating(type) || text == "nan" ||
                          (type == dtype::f32 ? std::bit_cast<std::uint32_t>(std::strtof(text.c_str(), nullptr))
                                              : ks::encode(type, std::strtod(text.c_str(), nullptr))) == code;
  if (text == expected && reads_back && std::ssize(text) <= ks::detail::longest_text(type)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << info(type).name << " code " << code << ": " << text << ", not " << expected;
}

TEST(number_text, every_narrow_code_reads_back) {
  for (const dtype type : ks::all_dtypes) {
    if (info(type).bits > 16) continue;
    for (std::uint64_t code = 0; code >> info(type).bits == 0; ++code) ASSERT_TRUE(prints_well(type, code));
  }
}

TEST(number_text, wide_codes_read_back) {
  std::mt19937_64 random(3);
  for (const dtype type : ks::all_dtypes) {
    const ks::dtype_info format = info(type);
    if (format.bits <= 16) continue;
    const std::uint64_t mask = ks::detail::low_bits(format.bits);
    for (int i = 0; i < 1000; ++i) {
      const int digits = i / 50;
      ASSERT_TRUE(prints_well(type, random() & mask));
      ASSERT_TRUE(prints_well(type, ks::encode(type, std::pow(10.0, i % 50 - 25) * digits)));
    }
    // Every power of two and its neighbours, the subnormals' ends and the largest value among them.
    for (std::uint64_t exponent = 0; exponent >> format.exponent_bits == 0; ++exponent) {
      for (const int near : {-1, 0, 1})
        ASSERT_TRUE(prints_well(type, ((exponent << format.mantissa_bits) + near) & mask));
    }
    ASSERT_TRUE(prints_well(type, mask / 2 + 1));
  }
}

template <class Print>
std::string printed(Print print) {
  testing::internal::CaptureStdout();
  print();
  return testing::internal::GetCapturedStdout();
}

enum class colour : std::uint8_t { red = 200 };
struct point {
  float x, y;
};
struct labelled_point {
  float x, y;
  int label;
};

TEST(print, is_exact_for_every_kind_of_value) {
  EXPECT_EQ(printed([] { ks::print(INT64_MAX, " ", INT64_MIN, " ", 4000000000U, " ", 1e-8, " ", 1e-8F, " ", -0.0F); }),
            "9223372036854775807 -9223372036854775808 4000000000 1e-08 1e-08 -0");
  EXPECT_EQ(printed([] { ks::print(ks::bf16(1.5), " ", true, " ", colour::red, " ", ks::scalar{dtype::e2m1, 15}); }),
            "1.5 true 200 -6");
  const volatile int shared[2][2] = {{1, 2}, {3, 4}};
  EXPECT_EQ(printed([&] { ks::print(point{1, 0.1F}, ks::aligned_vector<std::int8_t, 2>{-128, 5}, shared); }),
            "[1, 0.1][-128, 5][1, 2, 3, 4]");
  EXPECT_EQ(printed([] { ks::print("100%s ", reinterpret_cast<int*>(0xAB0), static_cast<const char*>(nullptr)); }),
            "100%s 0x0000000000000ab0(null)");
  const std::string longer(1000, 'x');
  EXPECT_EQ(printed([&] { ks::print(longer.c_str(), 1); }), longer + "1");
  static_assert(!ks::detail::is_printable<labelled_point> && !ks::detail::is_printable<std::string>);
}

TEST(print, pretty_columns_never_run_together) {
  EXPECT_EQ(
      printed([] { ks::pretty_print(INT32_MIN, INT32_MIN, 7, "|", std::uint8_t{3}, point{-1.17549435e-38F, 2}); }),
      " -2147483648 -2147483648           7|   3  -1.1754944e-38               2");
}

std::string text_of(const ks::tile& tile) {
  std::string text;
  ks::detail::put_tile(text, tile.shape, tile.data, false);
  return text;
}

TEST(tile, has_columns_as_wide_as_its_values) {
  const float values[2][3] = {{1, -2.5, 3}, {40, 5, 1e-8F}};
  EXPECT_EQ(text_of(values), ": 2 x 3 f32\n  0:     1  -2.5     3\n  1:    40     5 1e-08\n");
  EXPECT_EQ(text_of({values[0], 2, 2, 1, 3}), ": 2 x 2 f32\n  0:    1   40\n  1: -2.5    5\n");
  const point points[] = {{1, 2}, {30, 4}};
  EXPECT_EQ(text_of(points), ": 1 x 2 f32\n  0:  [1, 2] [30, 4]\n");
}

TEST(tile, ends_with_its_last_element) {
  const std::vector<std::int16_t> values{0, 1, 2, 3, 4, 5, 6, 7, 8};
  EXPECT_EQ(text_of(ks::tile::flat(values.data(), 9, 1, 8)), ": 3 x 4 i16\n  0: 0 1 2 3\n  1: 4 5 6 7\n  2: 8\n");
  EXPECT_EQ(text_of(ks::tile::flat(values.data(), 8, 2, 12)), ": 2 x 3 i16\n  0: 0 2 4\n  1: 6\n");
  EXPECT_EQ(text_of(ks::tile::flat(values.data(), 0)), ": 0 x 0 i16\n");
}

TEST(tile, marks_banks) {
  alignas(128) const std::int16_t values[2][66] = {};
  EXPECT_EQ(text_of(ks::tile(&values[0][60], 2, 5, 66).with_banks()),
            ": 2 x 5 i16, as value@bank\n  0: 0@30 0@30 0@31 0@31 0@00\n  1: 0@31 0@31 0@00 0@00 0@01\n");
}

TEST(tile, says_what_was_expected) {
  const float values[4] = {}, *const null = nullptr;
  EXPECT_EQ(text_of({null, 2, 2}), ": bad tile: expected a pointer that is not null\n");
  EXPECT_EQ(text_of(ks::tile::flat(null, 4)), ": bad tile: expected a pointer that is not null\n");
  EXPECT_EQ(text_of({values, 2, -2}), ": bad tile: expected sizes that are not negative\n");
  EXPECT_EQ(text_of(ks::tile::flat(values, 4, 0)), ": bad tile: expected an element stride of 1 or more\n");
  EXPECT_NE(text_of(ks::tile::flat(values, 4, 1, 6)).find("multiple of the element's size"), std::string::npos);
}

/// A log in ordinary memory, written by the same code that kernels run.
class host_log : public testing::Test {
 protected:
  static constexpr std::size_t preamble_cells = sizeof(ks::detail::log_preamble) / sizeof(ks::detail::log_cell);

  ks::log_contents read() const {
    ks::log_contents contents;
    const auto write = [&](std::string_view piece) { contents.text += piece; };
    contents.kept = ks::logging::format_records(log.memory, log.memory.cell_count, write).complete;
    return contents;
  }

  ks::detail::log_counters counters{};
  std::vector<ks::detail::log_cell> storage{preamble_cells + 2000};
  ks::log_writer log{{&counters, reinterpret_cast<ks::detail::log_preamble*>(storage.data()), 2000}, {}};
};

#define LOG_AS(block, thread, launch, ...) \
  KS_DETAIL_LOG(log, (ks::detail::record_origin{block, (thread) / 32, thread, launch}), __VA_ARGS__)

TEST_F(host_log, formats_every_kind_of_field) {
  const char unterminated[2] = {'o', 'k'};
  LOG_AS(0, 0, 0, "plain {{}} 100%\n");
  LOG_AS(0, 0, 0, "{} {} {} {} {}", INT64_MAX, 4000000000U, 1e-8, -0.0F, ks::e4m3fn(448));
  LOG_AS(0, 0, 0, "{:.2f}|{:8.1e}|{:.3}|{:4}|{:04d}|{:07.2f}|{:05f}", 2.5F, 1234.5, 3.14159, 7, -7, -1.5, -INFINITY);
  LOG_AS(0, 0, 0, "{:x} {:b} {:08x} {:d} {:x}", ks::f16(1), ks::scalar{dtype::e2m3, 9}, std::int8_t{-1}, true, 1.0F);
  LOG_AS(0, 0, 0, "{:.1f} {} {}", point{1, 2}, colour::red, reinterpret_cast<void*>(0x10));
  LOG_AS(0, 0, 0, "{:4} {} {}", unterminated, "a\x1b[2J", "0123456789012345678901234567890123456789");
  const std::string start = "[block 0 thread 0] ";
  EXPECT_EQ(read().text, start + "plain {} 100%\n" + start + "9223372036854775807 4000000000 1e-08 -0 448\n" + start +
                             "2.50| 1.2e+03|3.14|   7|-007|-001.50| -inf\n" + start +
                             "0x3c00 0b001001 0x0000ff 1 0x3f800000\n" + start + "[1.0, 2.0] 200 0x0000000000000010\n" +
                             start + "  ok a\\x1b[2J 0123456789012345678901234567...\n");
}

TEST_F(host_log, orders_by_launch_block_and_thread) {
  LOG_AS(std::uint64_t{1} << 40, 0, 9, "{}", 4);
  LOG_AS(1, 1023, 9, "{}", 2);
  LOG_AS(0, 0, 3, "{}", 5.5);
  LOG_AS(1, 1023, 9, "then {}", 3);
  LOG_AS(1, 2, 9, "{}", 1);
  EXPECT_EQ(read().text,
            "[block 1 thread 2] 1\n[block 1 thread 1023] 2\n[block 1 thread 1023] then 3\n"
            "[block 1099511627776 thread 0] 4\n[block 0 thread 0] 5.5\n");
}

TEST_F(host_log, keeps_its_order_across_formatting_threads) {
  constexpr int blocks = 7, threads = 1000, lines = 5;
  log.memory.cell_count = 2 * blocks * threads * lines;
  storage.resize(preamble_cells + log.memory.cell_count);
  log.memory.preamble = reinterpret_cast<ks::detail::log_preamble*>(storage.data());
  std::string expected;
  for (int i = 0; i < blocks * threads * lines; ++i) {
    const int scrambled = i * 3001 % (blocks * threads);
    LOG_AS(static_cast<std::uint64_t>(scrambled / threads), scrambled % threads, 0, "{}", i / (blocks * threads));
    expected += "[block " + std::to_string(i / lines / threads) + " thread " + std::to_string(i / lines % threads) +
                "] " + std::to_string(i % lines) + "\n";
  }
  EXPECT_TRUE(read().text == expected);
}

TEST_F(host_log, filters_before_it_counts) {
  log.filter = ks::thread_filter().block(2).warps(1, 3).threads(0, 33);
  for (std::uint64_t block = 0; block < 4; ++block) {
    for (int thread = 0; thread < 128; ++thread) LOG_AS(block, thread, 0, "in");
  }
  EXPECT_EQ(read().text, "[block 2 thread 32] in\n");
  EXPECT_EQ(counters.totals.sent_records, 1);
}

TEST_F(host_log, stays_inside_a_small_buffer) {
  log.memory.cell_count = 7;
  const int large[100] = {};
  LOG_AS(0, 0, 0, "{}", large);
  for (int i = 0; i < 10; ++i) LOG_AS(0, 0, 0, "{}", i);
  EXPECT_EQ(read().text, "[block 0 thread 0] 0\n[block 0 thread 0] 1\n[block 0 thread 0] 2\n");
  EXPECT_EQ(counters.totals.sent_records, 11);
  EXPECT_EQ(log.memory.preamble->has_dropped, 1);
  EXPECT_EQ(log.memory.cells()[6].tag, ks::detail::cell_tag::empty);
}

TEST_F(host_log, drops_formats_beyond_its_table) {
  const ks::detail::value_layout none[1] = {};
  for (std::uint64_t hash = 1; hash <= 520; ++hash) {
    ks::detail::write_line(log.memory, {}, hash, std::to_string(hash).c_str(), none, 0, nullptr, 0);
  }
  EXPECT_EQ(read().kept, 512);
  EXPECT_TRUE(read().text.ends_with("] 512\n"));
  EXPECT_EQ(counters.totals.sent_records, 520);
}

// A fault can stop any thread between any two stores.
TEST_F(host_log, shows_exactly_the_records_whose_cells_all_arrived) {
  const std::uint64_t values[3] = {0x0101010101010101, 0x0202020202020202, 3};
  LOG_AS(0, 0, 0, "{}", values);
  ks::detail::write_tile(log.memory, {}, "t", ks::tile(values, 1, 1));
  LOG_AS(0, 0, 0, "{}", 7);
  const std::string lines[] = {"[block 0 thread 0] [72340172838076673, 144680345676153346, 3]\n",
                               "[block 0 thread 0] t: 1 x 1 u64\n  0: 72340172838076673\n", "[block 0 thread 0] 7\n"};
  const unsigned cells_of_line[] = {0x007, 0x3F8, 0xC00};
  ASSERT_EQ(log.memory.cell_count = counters.totals.claimed_cells, 12);
  const std::vector<ks::detail::log_cell> whole(log.memory.cells(), log.memory.cells() + 12);
  for (unsigned arrived = 0; arrived < 1 << 12; ++arrived) {
    for (int i = 0; i < 12; ++i) log.memory.cells()[i] = (arrived >> i & 1) != 0 ? whole[i] : ks::detail::log_cell{};
    std::string expected;
    for (int i = 0; i < 3; ++i) expected += (arrived & cells_of_line[i]) == cells_of_line[i] ? lines[i] : "";
    ASSERT_EQ(read().text, expected) << arrived;
  }
}

TEST_F(host_log, keeps_a_tile_as_it_was) {
  alignas(128) std::int16_t values[] = {0, 1, 2, 3, 4, 5, 6, 70};
  ks::detail::write_tile(log.memory, {3, 0, 1, 0}, "a", ks::tile::flat(values + 1, 7, 2, 8).with_banks());
  values[1] = 9;
  EXPECT_EQ(read().text, "[block 3 thread 1] a: 2 x 2 i16, as value@bank\n  0:  1@00  3@01\n  1:  5@02 70@03\n");
}

TEST(kernel_log, says_what_it_lost) {
  EXPECT_EQ(ks::to_string(ks::log_contents{"a\n", 1, 0, ""}), "a\n");
  EXPECT_EQ(ks::to_string(ks::log_contents{"a\n", 1, 2, "trap"}),
            "a\nkernel_log: kept 1 and dropped at least 2 records. Use a larger log or a filter.\n"
            "kernel_log: the GPU stopped with an error: trap\n");
  EXPECT_ERROR(ks::kernel_log(8), "the size is 8 bytes; expected 32 to");
}

}  // namespace
