#include "kernelscope/devices.hpp"

#include <fstream>

#include "kernelscope/topology.hpp"
#include "machine/architectures.hpp"
#include "machine/system_memory.hpp"
#include "support/expect_error.hpp"

namespace {

using ks::dtype;

ks::device_facts card(const char* architecture, int multiprocessors = 1, double gigahertz = 1) {
  ks::device_facts facts;
  facts.architecture = architecture;
  facts.multiprocessors = multiprocessors;
  facts.clock_hz = gigahertz * 1e9;
  return facts;
}

TEST(devices, peaks_are_those_that_the_makers_publish) {
  const auto expect_teraflops = [](const ks::device_facts& facts, dtype type, double published) {
    EXPECT_NEAR(facts.peak_flops(type).value_or(0) / 1e12 / published, 1, 0.01)
        << facts.architecture << " " << ks::info(type).name;
  };
  const auto v100 = card("sm_70", 80, 1.53), t4 = card("sm_75", 40, 1.59), a100 = card("sm_80", 108, 1.41);
  const auto rtx3090 = card("sm_86", 82, 1.695), rtx4090 = card("sm_89", 128, 2.52),
             rtx5090 = card("sm_120", 170, 2.407);
  expect_teraflops(v100, dtype::f64, 7.8);
  expect_teraflops(v100, dtype::f16, 125);
  expect_teraflops(t4, dtype::f32, 8.1);
  expect_teraflops(t4, dtype::i8, 130);
  expect_teraflops(a100, dtype::f64, 19.5);
  expect_teraflops(a100, dtype::f32, 19.5);
  expect_teraflops(a100, dtype::bf16, 312);
  expect_teraflops(rtx3090, dtype::f32, 35.6);
  expect_teraflops(rtx3090, dtype::f16, 142);
  expect_teraflops(rtx4090, dtype::f32, 82.6);
  expect_teraflops(rtx4090, dtype::e4m3fn, 660.6);
  expect_teraflops(rtx5090, dtype::e2m1, 1676);
  // The H100's sheet rates its tensor cores at a lower clock than the rest.
  expect_teraflops(card("sm_90", 132, 1.98), dtype::f32, 67);
  expect_teraflops(card("sm_90", 132, 1.83), dtype::bf16, 989);
  expect_teraflops(card("gfx90a", 104, 1.7), dtype::f16, 181);
  expect_teraflops(card("gfx942", 304, 2.1), dtype::e4m3fnuz, 2615);
  const auto mi355x = card("gfx950", 256, 2.4), thor = card("sm_110", 20, 1.575);
  expect_teraflops(mi355x, dtype::f64, 78.6);
  expect_teraflops(mi355x, dtype::bf16, 2517);
  expect_teraflops(mi355x, dtype::e4m3fn, 5033);
  expect_teraflops(mi355x, dtype::e2m3, 10066);
  expect_teraflops(mi355x, dtype::e2m1, 10066);
  expect_teraflops(thor, dtype::e4m3fn, 517);
  expect_teraflops(thor, dtype::e2m1, 1035);
}

TEST(devices, the_memory_of_mi300_is_faster_and_better_cached_than_its_driver_says) {
  ks::device_facts mi300x = card("gfx942"), mi210 = card("gfx90a");
  mi300x.peak_bandwidth = 2 * 1.3e9 * 8192 / 8;
  mi210.peak_bandwidth = 2 * 1.6e9 * 4096 / 8;
  mi300x.l2_bytes = 4 << 20;
  mi210.l2_bytes = 8 << 20;
  EXPECT_NEAR(ks::machine::with_known_quirks(mi300x).peak_bandwidth.value_or(0), 5.3e12, 0.05e12);
  EXPECT_NEAR(ks::machine::with_known_quirks(mi210).peak_bandwidth.value_or(0), 1.6e12, 0.05e12);
  EXPECT_EQ(ks::machine::last_cache_bytes(mi300x), 256U << 20);
  EXPECT_EQ(ks::machine::last_cache_bytes(mi210), 8U << 20);
}

// These parts' sheets give no clock, so each peak is held against the one for f32, to the sheets' two digits.
TEST(devices, peaks_are_in_the_published_proportions) {
  const auto expect_ratio = [](const char* architecture, dtype type, double published, double published_f32) {
    const double ratio = card(architecture).peak_flops(type).value_or(0) / card(architecture).peak_flops().value_or(0);
    EXPECT_NEAR(ratio * published_f32 / published, 1, 0.07) << architecture << " " << ks::info(type).name;
  };
  expect_ratio("sm_100", dtype::f64, 37, 75);
  expect_ratio("sm_100", dtype::bf16, 2250, 75);
  expect_ratio("sm_100", dtype::e2m1, 9000, 75);
  expect_ratio("sm_103", dtype::e4m3fn, 5000, 80);
  expect_ratio("sm_103", dtype::e2m1, 15000, 80);
  expect_ratio("sm_103", dtype::i8, 165, 80);
  expect_ratio("sm_121", dtype::e2m1, 500, 31);
}

TEST(devices, an_unknown_peak_is_empty) {
  EXPECT_FALSE(card("sm_80").peak_flops(dtype::e4m3fn));
  EXPECT_FALSE(card("sm_90").peak_flops(dtype::e4m3fnuz));
  EXPECT_FALSE(card("gfx942").peak_flops(dtype::e4m3fn));
  EXPECT_FALSE(card("gfx950").peak_flops(dtype::e4m3fnuz));
  EXPECT_FALSE(card("sm_90").peak_flops(dtype::i64));
  EXPECT_FALSE(card("sm_990").peak_flops());
  EXPECT_FALSE(card("sm_90", 132, 0).peak_flops());
}

TEST(devices, families_and_capabilities) {
  using family = ks::gpu_family;
  const std::pair<const char*, family> cases[] = {
      {"sm_70", family::volta},      {"sm_75", family::turing},   {"sm_86", family::ampere},
      {"sm_89", family::ada},        {"sm_90", family::hopper},   {"sm_100", family::blackwell},
      {"sm_120", family::blackwell}, {"gfx90a", family::cdna},    {"gfx942", family::cdna},
      {"gfx1100", family::rdna},     {"gfx906", family::unknown}, {"sm_990", family::unknown}};
  for (const auto& [architecture, expected] : cases) EXPECT_EQ(card(architecture).family(), expected) << architecture;
  EXPECT_TRUE(card("sm_90").at_least(8, 9));
  EXPECT_TRUE(card("sm_89").at_least(8, 9));
  EXPECT_TRUE(card("sm_100").at_least(9));
  EXPECT_FALSE(card("sm_86").at_least(8, 9));
  EXPECT_FALSE(card("gfx942").at_least(8));
}

TEST(devices, unified_memory_counts_the_file_cache_as_free) {
  const std::string path = testing::TempDir() + "kernelscope_meminfo";
  std::ofstream(path) << "MemTotal:       131072000 kB\nMemFree:  5 kB\nMemAvailable:   100000000 kB\n";
  EXPECT_EQ(ks::machine::system_memory(path).total_bytes, 134'217'728'000U);
  EXPECT_EQ(ks::machine::system_memory(path).free_bytes, 102'400'000'000U);
  std::remove(path.c_str());
  EXPECT_ERROR(ks::machine::system_memory(path), "cannot read MemAvailable");

  EXPECT_GT(ks::machine::system_memory().free_bytes, 0U);
}

TEST(devices, a_missing_device_is_an_error_with_the_reason) {
  const int count = ks::device_count();
  EXPECT_EQ(ks::no_device_reason().empty(), count > 0);
  const std::string reason = count == 0 ? ks::no_device_reason() : "there is no device";
  for (const int index : {-1, count}) {
    EXPECT_ERROR(ks::facts_of(index), reason);
    EXPECT_ERROR(ks::device_memory(index), reason);
    EXPECT_ERROR(ks::stream_priorities(index), reason);
    EXPECT_ERROR(ks::topology_of({index}), reason);
    EXPECT_ERROR(const ks::device_guard guard(index), reason);
  }
}

}  // namespace
