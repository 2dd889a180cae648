#include "kernelscope/benchmark.hpp"

#include <cmath>
#include <numeric>
#include <random>
#include <thread>

#include "report/units.hpp"
#include "support/expect_error.hpp"
#include "timing/benchmark/roofline.hpp"
#include "timing/benchmark/sampling.hpp"
#include "timing/benchmark/statistics.hpp"

namespace {

using namespace ks::benchmarking;

/// Time passes only as samples are taken.
class simulated final : public stopwatch {
 public:
  simulated(double& clock, std::function<double()> draw, double resolution = 0)
      : clock_(clock), draw_(std::move(draw)), resolution_(resolution) {}

  double sample(bool) override {
    const double seconds = draw_();
    clock_ += seconds;
    return seconds;
  }
  double resolution() const override { return resolution_; }
  void label(ks::timing&) const override {}

 private:
  double& clock_;
  std::function<double()> draw_;
  double resolution_;
};

struct sampling : testing::Test {
  std::function<double()> around(double median, double noise) {
    return [=, this] { return median * std::lognormal_distribution(0.0, noise)(random); };
  }
  ks::timing run(const std::function<double()>& draw) {
    simulated watch(clock, draw);
    return sample_until_stable(watch, options, read_clock);
  }

  std::mt19937 random{7};
  double clock = 0;
  std::function<double()> read_clock = [this] { return clock; };
  ks::benchmark_options options;
};

TEST(statistics, quartiles_interpolate) {
  const distribution found = distribution_of({9, 1, 4, 2, 100, 7});  // numpy.percentile gives 2.5, 5.5 and 8.5.
  EXPECT_EQ(std::tuple(found.min, found.lower_quartile, found.median, found.upper_quartile, found.max),
            std::tuple(1, 2.5, 5.5, 8.5, 100));
}

TEST(statistics, the_interval_covers_95_percent_by_the_exact_binomial) {
  for (std::size_t count = fewest_samples; count < 300; ++count) {
    std::vector<double> ranks(count);
    std::iota(ranks.begin(), ranks.end(), 0);
    const distribution found = distribution_of(ranks);
    const auto n = static_cast<double>(count);
    double coverage = 0, chance = std::pow(0.5, n);
    for (std::size_t i = 0; i < count; ++i) {
      const auto below = static_cast<double>(i);
      if (below > found.median_low && below <= found.median_high) coverage += chance;
      chance *= (n - below) / (below + 1);
    }
    EXPECT_GE(coverage, 0.949) << count;
    EXPECT_LE(coverage, 0.995) << count;
  }
}

TEST_F(sampling, goes_on_for_longer_the_noisier_the_times) {
  const ks::timing quiet = run(around(1e-3, 0.001)), noisy = run(around(1e-3, 0.03));
  EXPECT_TRUE(quiet.stable && noisy.stable);
  EXPECT_GT(noisy.samples, 2 * quiet.samples);
  EXPECT_LT(noisy.samples, 1000);
  EXPECT_NEAR(noisy.median, 1e-3, 1e-5);
  EXPECT_NEAR(noisy.spread, 1.349 * 0.03e-3, 1e-5);  // A normal distribution's interquartile range.
}

TEST_F(sampling, outliers_do_not_move_the_median) {
  int calls = 0;
  const ks::timing result = run([&] { return ++calls % 10 == 0 ? 1e-2 : 1e-4; });
  EXPECT_EQ(std::tuple(result.median, result.max, result.stable), std::tuple(1e-4, 1e-2, true));
}

TEST_F(sampling, gives_up_in_time_and_says_so) {
  const ks::timing result = run(around(1e-3, 1));
  EXPECT_FALSE(result.stable);
  EXPECT_TRUE(result.warnings.at(0).starts_with("not stable"));
  EXPECT_NEAR(clock, options.max_seconds, 0.05);
  EXPECT_EQ(run(around(10, 0.1)).samples, 6);
}

TEST_F(sampling, a_ratio_survives_drift_and_its_interval_holds_the_truth) {
  options.max_seconds = 0.15;
  int held = 0;
  for (int trial = 0; trial < 200; ++trial) {
    clock = 0;
    // The machine slows to half speed while they are timed.
    const auto drifting = [&](double median) {
      return [this, median] { return around(median, 0.05)() * (1 + clock / 0.15); };
    };
    simulated baseline(clock, drifting(1.2e-3)), candidate(clock, drifting(1e-3));
    const ks::timing_pair pair = sample_in_turn(baseline, candidate, options, read_clock);
    held += pair.speedup_low <= 1.2 && 1.2 <= pair.speedup_high ? 1 : 0;
    EXPECT_NE(to_string(pair).find("the candidate is faster"), std::string::npos);
  }
  EXPECT_GE(held, 184);
}

TEST_F(sampling, one_tick_of_the_clock_is_no_difference) {
  options.max_seconds = 1e-3;
  simulated baseline(clock, [] { return 2.032e-6; }, 32e-9), candidate(clock, [] { return 2e-6; }, 32e-9);
  EXPECT_NE(to_string(sample_in_turn(baseline, candidate, options, read_clock)).find("no clear difference"),
            std::string::npos);
}

ks::timing rated(const ks::work& per_call, double seconds) {
  ks::device_facts a100;
  a100.architecture = "sm_80";
  a100.multiprocessors = 108;
  a100.clock_hz = 1.41e9;
  a100.peak_bandwidth = 2e12;
  ks::timing result;
  result.where = ks::device::gpu(0);
  result.median = seconds;
  add_rates(per_call, result);
  add_roofline(per_call, a100, result);
  return result;
}

TEST(roofline, the_slower_side_binds) {
  const ks::timing tensor_cores = rated({19.5e9, 1e9, ks::dtype::bf16}, 2e-3), plain = rated({19.5e9, 1e9}, 2e-3);
  EXPECT_EQ(tensor_cores.bound_by, ks::roofline_side::memory);
  EXPECT_DOUBLE_EQ(*tensor_cores.roofline_share, 0.25);
  EXPECT_EQ(to_string(plain),
            "2.00 ms median, spread 0 ns (gpu 0, cold L2, 0 samples)\n  9.75 TFLOP/s, 500 GB/s, 50.0% of the roofline, "
            "bound by compute");
  EXPECT_NE(to_json(plain).find(R"("bound_by": "compute", "warnings": [])"), std::string::npos) << to_json(plain);
}

TEST(roofline, claims_nothing_that_it_does_not_know) {
  EXPECT_FALSE(rated({}, 1).roofline_share);
  EXPECT_FALSE(rated({0, 8}, 1).flops_per_second);
  const ks::timing no_peak = rated({1, 1, ks::dtype::e4m3fn}, 1);
  EXPECT_FALSE(no_peak.bound_by);
  EXPECT_EQ(no_peak.warnings.at(0), "no roofline: no e4m3fn peak is known for sm_80");
  EXPECT_TRUE(rated({0, 3e12}, 1).warnings.at(0).starts_with("faster than the memory"));
}

TEST(units, keep_three_digits) {
  using namespace ks::report;
  EXPECT_EQ(duration_text(2.048e-6), "2.05 us");
  EXPECT_EQ(duration_text(999.7e-6), "1.00 ms");
  EXPECT_EQ(duration_text(9.997e-3), "10.0 ms");
  EXPECT_EQ(duration_text(7200), "7200 s");
  EXPECT_EQ(rate_text(3.352e12, "B"), "3.35 TB/s");
  EXPECT_EQ(size_text(232448), "227 KiB");
}

ks::benchmark_options briefly_on_the_host() {
  ks::benchmark_options options;
  options.where = ks::device::host();
  options.max_seconds = 0.01;
  return options;
}

TEST(benchmark, times_a_cpu_function_after_its_first_call) {
  int calls = 0;
  const auto nap = [&] { std::this_thread::sleep_for(std::chrono::milliseconds(2)), ++calls; };
  ks::benchmark_options options = briefly_on_the_host();
  options.per_call = {0, 1000};
  const ks::timing result = ks::benchmark(nap, options);
  EXPECT_TRUE(result.where.is_host());
  EXPECT_EQ(result.cache, ks::cache_state::warm);
  EXPECT_GE(result.min, 1.99e-3);  // A sleep is never short; how long it may be depends on the machine.
  EXPECT_GT(calls, result.samples);
  EXPECT_DOUBLE_EQ(*result.bytes_per_second, 1000 / result.median);
  EXPECT_FALSE(result.roofline_share);

  options.cache = ks::cache_state::cold;
  EXPECT_NE(to_string(ks::benchmark(nap, options)).find("cpu, cold caches"), std::string::npos);
}

TEST(benchmark, refuses_what_it_cannot_time) {
  EXPECT_ERROR(ks::benchmark(nullptr, briefly_on_the_host()), "the callable is empty");
  EXPECT_ERROR(ks::benchmark([] { throw ks::error("mine", "passes through"); }, briefly_on_the_host()),
               "passes through");
  ks::benchmark_options options = briefly_on_the_host();
  options.max_seconds = NAN;
  EXPECT_ERROR(ks::benchmark([] {}, options), "max_seconds is nan");
  options = {};
  options.per_call = {-1, 0};
  EXPECT_ERROR(ks::benchmark([] {}, options), "per_call.flops is -1");
  options = {};
  options.where = ks::device::gpu(ks::device_count());
  EXPECT_ERROR(ks::benchmark([] {}, options), ks::device_count() == 0 ? ks::no_device_reason() : "there is no device");
}

}  // namespace
