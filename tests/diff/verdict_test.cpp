// What the verdict never does, on tables of numbers. test_diff_invariants.py has the same over traces.

#include "diff/verdict/verdict.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "diff/verdict/limits.hpp"

namespace kernelscope::diagnose {
namespace {

constexpr int seeds = 300;

/// Normal noise of this size in a tensor of 64 by 128.
observation noisy(double level, dtype type) {
  observation seen{.is = observation::kind::floats, .format = stored_precision(type)};
  measurement& measured = seen.measured;
  measured = {.rms = level, .signal = 0.5, .tilt = 0.75, .evenness = 0.8, .best_row = 0.8 * level};
  measured.levels = {level, 1.2 * level, 1.3 * level, 0.4 * level, 4 * level, 0.13 * level, 0.01 * level, 0};
  measured.rows = 64;
  measured.ordinary = measured.nonzero = measured.rows * 128;
  measured.reference_max = measured.run_max = 4;
  measured.magnitude = 1;
  measured.at_run_max = 1;
  return seen;
}

/// A right run of a few layers, whose noise is about one rounding throughout.
struct table {
  explicit table(int seed) : random(seed), type(std::array{dtype::f32, dtype::f16, dtype::bf16}[seed % 3]) {
    roles = between(3, 9);
    const double rounding = stored_precision(type).noise;
    for (int at = 0, count = roles * between(5, 9); at < count; ++at) {
      seen.push_back(noisy(rounding * uniform(0.9, 1.3), type));
      noise.push_back({.rounding = rounding, .bias = 2 * rounding});
      graph.roles.push_back(at % roles);
    }
  }

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random); }
  double uniform(double low, double high) { return std::uniform_real_distribution(low, high)(random); }
  int anywhere() { return between(0, static_cast<int>(seen.size()) - 1); }
  double& level(int at, statistic which) { return seen[at].measured.levels[which]; }

  /// Everything that a user or an earlier tensor can do to widen limits.
  void widen_at_random() {
    const double declared = parse_precision(std::array{"bf16", "int8", "fp8", "int4"}[between(0, 3)]).noise;
    const bool has_baseline = between(0, 1) == 1;
    for (std::size_t at = 0; at < seen.size(); ++at) {
      noise[at] = {.rounding = declared, .declared = true};
      if (has_baseline) noise[at].measured = noisy(uniform(0.01, gross_error), type).measured.levels;
      if (between(0, 9) == 0) seen[at].excused = excuse::near_tie;
    }
  }

  std::vector<judgement> judged() const { return judge(seen, noise, graph); }

  std::vector<status> statuses() const {
    std::vector<status> all;
    for (const judgement& one : judged()) all.push_back(one.is);
    return all;
  }

  bool fails() const { return std::ranges::count(statuses(), status::fault) > 0; }

  std::mt19937 random;
  dtype type;
  int roles = 0;
  std::vector<observation> seen;
  std::vector<expected_noise> noise;
  run_graph graph;
};

class verdict : public testing::Test {
 protected:
  template <class Check>
  static void for_tables(const Check& check) {
    for (int seed = 0; seed < seeds && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      table run(seed);
      check(run);
    }
  }
};

TEST_F(verdict, steady_noise_is_decided_and_right) {
  for_tables([](table& run) {
    for (const judgement& one : run.judged()) EXPECT_TRUE(one.is == status::ok && one.unsure == doubt::none);
  });
}

TEST_F(verdict, nothing_excuses_a_gross_error_however_slowly_it_grows) {
  for_tables([](table& run) {
    run.widen_at_random();
    const int last = run.anywhere();
    const double unrelated = run.uniform(0.75, 1.5), growth = run.uniform(1.05, 2);
    for (int at = 0; at <= last; ++at) run.seen[at] = noisy(unrelated / std::pow(growth, last - at), run.type);
    EXPECT_NE(run.statuses()[last], status::ok);
    EXPECT_TRUE(run.fails());
  });
}

TEST_F(verdict, nothing_excuses_zeros_or_a_nan) {
  for_tables([](table& run) {
    run.widen_at_random();
    const int at = run.anywhere();
    observation& seen = run.seen[at];
    if (run.between(0, 1) == 1) seen.is = observation::kind::summaries;
    seen.incomparable = run.between(0, 1) == 1;
    if (run.between(0, 1) == 1) {
      seen.measured.run_max = 0;
    } else {
      seen.measured.nonfinite_errors = 1;
    }
    EXPECT_EQ(run.statuses()[at], status::fault);
  });
}

TEST_F(verdict, a_larger_error_never_turns_a_fault_into_a_pass_unsanitized) {
  for_tables([](table& run) {
    const int at = run.anywhere();
    const statistic which = std::array{typical_row, worst_row, column_gain, peak, gain, zeroed}[run.between(0, 5)];
    bool failed = false;
    double size = run.level(at, typical_row);
    while (size < 100) {
      if (which == typical_row) run.seen[at] = noisy(size, run.type);
      run.level(at, which) = size;
      EXPECT_TRUE(run.fails() || !failed) << size;
      failed = run.fails();
      size *= 1.3;
    }
    EXPECT_TRUE(failed);
  });
}

TEST_F(verdict, a_finer_declaration_never_turns_a_fault_into_a_pass) {
  for_tables([](table& run) {
    run.seen[run.anywhere()] = noisy(std::pow(10, run.uniform(-3.5, -0.3)), run.type);
    bool failed = false;
    for (const char* format : {"int4", "fp8", "int8", "bf16", "f16", "f32"}) {
      for (expected_noise& each : run.noise) each = {.rounding = parse_precision(format).noise, .declared = true};
      EXPECT_TRUE(run.fails() || !failed) << format;
      failed = run.fails();
    }
    EXPECT_TRUE(failed);
  });
}

TEST_F(verdict, an_allowance_ends_within_two_layers) {
  for_tables([](table& run) {
    const std::vector<judgement> plain = run.judged();
    const int odd = run.between(0, run.roles);
    run.seen[odd].excused = excuse::near_tie;
    run.seen[odd].rest = run.seen[odd].measured;
    run.level(odd, worst_row) = run.level(odd, peak) = 1;
    const std::vector<judgement> after = run.judged();
    EXPECT_GT(after[odd + 1].limit, plain[odd + 1].limit);
    for (std::size_t at = odd + 2 * run.roles; at < after.size(); ++at)
      EXPECT_LT(after[at].limit, 1.3 * plain[at].limit);
  });
}

TEST_F(verdict, roles_count_only_as_groups_and_magnitudes_only_as_ratios) {
  for_tables([](table& run) {
    run.seen[run.anywhere()] = noisy(std::pow(10, run.uniform(-4, 0)), run.type);
    const std::vector<status> before = run.statuses();
    std::vector<int> numbers(run.roles);
    std::iota(numbers.begin(), numbers.end(), 0);
    std::ranges::shuffle(numbers, run.random);
    for (int& role : run.graph.roles) role = numbers[role];
    const double scale = std::ldexp(1.0, run.between(-40, 40));
    for (observation& seen : run.seen) {
      for (double* size : {&seen.measured.magnitude, &seen.measured.reference_max, &seen.measured.run_max})
        *size *= scale;
    }
    EXPECT_EQ(run.statuses(), before);
  });
}

TEST_F(verdict, only_what_a_fault_can_reach_and_explain_inherits_it) {
  for_tables([](table& run) {
    const int first = run.between(run.roles, 2 * run.roles - 1), far = first + 2 * run.roles;
    const double small = 20 * run.level(first, typical_row);
    for (const int at : {first, first + 1, far}) run.level(at, worst_row) = small * run.uniform(1, 1.2);
    EXPECT_EQ(run.statuses()[first], status::fault);
    EXPECT_EQ(run.statuses()[first + 1], status::inherited);
    EXPECT_EQ(run.statuses()[far], status::fault);
    run.level(first + 1, worst_row) = 100 * small;
    EXPECT_EQ(run.statuses()[first + 1], status::fault);
  });
}

TEST_F(verdict, an_error_above_the_stated_limit_does_not_pass) {
  for_tables([](table& run) {
    if (run.between(0, 1) == 1) run.widen_at_random();
    const int at = run.anywhere();
    run.seen[at] = noisy(1.3 * run.judged()[at].limit, run.type);
    const judgement after = run.judged()[at];
    EXPECT_TRUE(after.is != status::ok || after.unsure != doubt::none);
  });
}

TEST_F(verdict, copies_of_tensors_change_nothing) {
  for_tables([](table& run) {
    if (run.between(0, 1) == 1) run.level(run.anywhere(), worst_row) *= run.uniform(2, 30);
    const std::vector<status> before = run.statuses();
    const int copies = run.between(1, 6);
    for (int at = std::ssize(before) - 1; at >= 0; --at) {
      run.seen.insert(run.seen.begin() + at + 1, copies, observation(run.seen[at]));
      run.noise.insert(run.noise.begin() + at + 1, copies, expected_noise(run.noise[at]));
      run.graph.roles.insert(run.graph.roles.begin() + at + 1, copies, run.roles + run.graph.roles[at]);
    }
    const std::vector<status> after = run.statuses();
    for (std::size_t at = 0; at < before.size(); ++at) EXPECT_EQ(after[at * (copies + 1)], before[at]);
  });
}

TEST_F(verdict, local_errors_are_judged_alone_by_the_noise_that_the_caller_measured) {
  for_tables([](table& run) {
    run.graph.accumulates = false;
    const int first = run.between(0, run.roles), rough = first + 2;
    for (const int at : {first, first + 1, rough}) run.seen[at] = noisy(run.uniform(0.03, 0.04), run.type);
    for (int at = 0; at < std::ssize(run.seen); ++at) {
      run.noise[at].measured = noisy(at == rough ? 0.035 : run.noise[at].rounding, run.type).measured.levels;
    }
    std::vector<status> expected(run.seen.size(), status::ok);
    expected[first] = expected[first + 1] = status::fault;
    EXPECT_EQ(run.statuses(), expected);
  });
}

}  // namespace
}  // namespace kernelscope::diagnose
