#include "kernelscope/check.hpp"

#include "kernelscope/kernel/launch_config.hpp"
#include "support/expect_error.hpp"

// This program links no vendor's library. test_compilers.py tries KS_CHECK against the real ones.

namespace {

enum class pump_status { running = 1, jammed = 7 };

template <class First, class Second>
pump_status pump(pump_status status, int& calls) {
  ++calls;
  return status;
}

}  // namespace

template <>
struct kernelscope::status_traits<pump_status> {
  static bool ok(pump_status status) { return status == pump_status::running; }
  static std::string describe(pump_status) { return "jammed"; }
};

namespace {

TEST(check, reports_the_call_the_status_the_line_and_the_stack) {
  int calls = 0;
  KS_CHECK(pump<int, int>(pump_status::running, calls));
  const std::string expected =
      std::string("pump<int, int>(pump_status::jammed, calls): jammed\n  at ") + __FILE__ + ":";
  EXPECT_ERROR(KS_CHECK(pump<int, int>(pump_status::jammed, calls)), expected + std::to_string(__LINE__) + "\n  #1 ");
  EXPECT_EQ(calls, 2);
}

TEST(check, hides_none_of_the_callers_names) {
  const pump_status err = pump_status::jammed, status = err, result = err;
  EXPECT_ERROR(KS_CHECK(err), "err: jammed");
  EXPECT_ERROR(KS_CHECK(status), "status: jammed");
  EXPECT_ERROR(KS_CHECK(result), "result: jammed");
}

TEST(check, demangles_only_what_is_mangled) {
  EXPECT_EQ(ks::detail::demangled("_Z4rowsPij"), "rows(int*, unsigned int)");
  EXPECT_EQ(ks::detail::demangled("f"), "f");
}

TEST(launch_limits, the_broken_one_is_named) {
  const ks::detail::launch_limits limits{{INT32_MAX, 65535, 65535}, {1024, 1024, 64}, 1024, 512, 128, 232448, 1000};
  const auto broken = [&](const ks::launch_config& config) { return ks::detail::broken_limit(config, limits); };
  EXPECT_EQ(broken({{INT32_MAX, 65535, 65535}, {8, 1, 64}, 231448}), "");
  EXPECT_EQ(broken({(std::size_t{1} << 32) + 1, 32}), "grid.x is 4294967297; the device allows 1 to 2147483647");
  EXPECT_EQ(broken({{1, 65536}, 32}), "grid.y is 65536; the device allows 1 to 65535");
  EXPECT_EQ(broken({-1, 32}), "grid.x is -1; the device allows 1 to 2147483647");
  EXPECT_EQ(broken({1, 0}), "block.x is 0; the device allows 1 to 1024");
  EXPECT_EQ(broken({1, {1, 1, 65}}), "block.z is 65; the device allows 1 to 64");
  EXPECT_EQ(broken({1, {64, 32}}), "the block has 2048 threads; the device allows 1024");
  EXPECT_EQ(
      broken({1, 513}),
      "the block has 513 threads; this kernel allows 512, by its __launch_bounds__ or its 128 registers a thread");
  EXPECT_EQ(
      broken({1, 32, 231449}),
      "the block needs 231449 bytes of dynamic shared memory and 1000 of static; the device allows 232448 in all");
  EXPECT_NE(broken({1, 32, SIZE_MAX}), "");
}

}  // namespace
