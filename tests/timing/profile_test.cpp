#include "kernelscope/profile.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <random>
#include <thread>

#include "kernelscope/devices.hpp"
#include "support/expect_error.hpp"
#include "timing/profile/histogram.hpp"

namespace {

struct profile : testing::Test {
  void SetUp() override { ks::reset_profile(); }
};

/// "name:calls" for each row, behind a dot for each level.
std::string outline(const ks::profile_report& report = ks::collect_profile()) {
  std::string text;
  for (const ks::profile_row& row : report.rows) {
    text += (text.empty() ? "" : " ") + std::string(row.depth, '.') + row.name + ":" + std::to_string(row.calls);
  }
  return text;
}

TEST_F(profile, rows_follow_the_nesting) {
  for (int step = 0; step < 3; ++step) {
    KS_PROFILE("step");
    for (int layer = 0; layer < 2; ++layer) {
      KS_PROFILE(std::string("norm"), {10, 4});
    }
    KS_PROFILE_START("head");
    {
      KS_PROFILE("norm");
    }
    KS_PROFILE_STOP("head");
  }
  const ks::profile_report report = ks::collect_profile();
  ASSERT_EQ(outline(report), "step:3 .norm:6 .head:3 ..norm:3");
  EXPECT_EQ(std::pair(report.rows[1].flops, report.rows[1].bytes), std::pair(60.0, 24.0));
  EXPECT_GE(report.rows[0].total, report.rows[1].total + report.rows[2].total);
  EXPECT_TRUE(report.warnings.empty());
}

TEST_F(profile, a_span_lies_between_readings_of_the_clock) {
  const auto now = [] { return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); };
  const std::int64_t before = now();
  ks::profile_start("nap");
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  ks::profile_stop("nap");
  const std::int64_t after = now();
  const ks::profile_report report = ks::collect_profile();
  const ks::profile_span& span = report.spans.at(0);
  EXPECT_TRUE(before <= span.start_ns && span.start_ns + 2'000'000 <= span.end_ns && span.end_ns <= after);
  EXPECT_DOUBLE_EQ(report.rows[0].total, static_cast<double>(span.end_ns - span.start_ns) / 1e9);
  EXPECT_EQ(report.rows[0].p99, report.rows[0].total);
}

TEST_F(profile, sections_that_overlap_in_turn_do_not_nest_for_ever) {
  ks::profile_start("load");
  for (int i = 0; i < 100; ++i) {
    ks::profile_start("compute");
    ks::profile_stop("load");
    ks::profile_start("load");
    ks::profile_stop("compute");
  }
  ks::profile_stop("load");
  EXPECT_EQ(outline(), "load:101 .compute:100");
}

TEST_F(profile, unbalanced_sections_are_errors_and_lose_nothing) {
  EXPECT_ERROR(ks::profile_stop("a"), "\"a\" is not open on this thread; nothing is");
  ks::profile_start("attention");
  EXPECT_ERROR(ks::profile_stop("atention\n"),
               "\"atention\\x0a\" is not open on this thread; the latest start was \"attention\"");
  EXPECT_ERROR(ks::profile_start("attention"), "is open already");
  EXPECT_ERROR(ks::collect_profile(), "\"attention\" was started and not stopped");
  std::thread([] { EXPECT_ERROR(ks::profile_stop("attention"), "not open on this thread"); }).join();
  ks::profile_stop("attention");
  std::thread([] { ks::profile_start("forgotten"); }).join();
  EXPECT_ERROR(ks::collect_profile(), "a thread started \"forgotten\" and ended");
  EXPECT_NE(outline().find("attention:1"), std::string::npos);
}

TEST_F(profile, starts_without_stops_meet_a_limit) {
  for (int i = 0; i < 1024; ++i) ks::profile_start(std::to_string(i));
  EXPECT_ERROR(ks::profile_start("one more"), "1024 sections are open");
  for (int i = 0; i < 1024; ++i) ks::profile_stop(std::to_string(i));
}

TEST_F(profile, an_open_scope_outlives_a_reset_and_is_named) {
  {
    KS_PROFILE("outer");
    {
      KS_PROFILE("warm-up");
    }
    KS_PROFILE("inner");
    ks::reset_profile();
    EXPECT_EQ(ks::collect_profile().warnings.at(0), "\"inner\" is still open, and that call is not counted");
  }
  EXPECT_EQ(outline(), "outer:1 .inner:1");
}

TEST_F(profile, threads_add_up_while_another_collects) {
  std::atomic<bool> finished = false;
  std::thread reader([&] {
    while (!finished) ks::collect_profile(), std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  for (int wave = 0; wave < 3; ++wave) {
    std::thread workers[4];
    for (std::thread& worker : workers) {
      worker = std::thread([] {
        for (int i = 0; i < 1000; ++i) {
          KS_PROFILE("request");
          KS_PROFILE("decode");
        }
      });
    }
    for (std::thread& worker : workers) worker.join();
  }
  finished = true;
  reader.join();
  EXPECT_EQ(outline(), "request:12000 .decode:12000");
}

TEST_F(profile, memory_stays_bounded_over_ten_million_scopes_unsanitized) {
  const auto heap_bytes = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const std::size_t before = heap_bytes();
  for (int i = 0; i < 10'000'000; ++i) {
    KS_PROFILE("tick");
  }
  for (int i = 0; i < 100; ++i) std::thread([] { KS_PROFILE("tick"); }).join();
  EXPECT_LT(heap_bytes(), before + (4U << 20));
  const ks::profile_report report = ks::collect_profile();
  EXPECT_EQ(outline(report), "tick:10000100");
  EXPECT_EQ(report.spans.size(), 65536U + 100);
  EXPECT_EQ(report.dropped_spans, 10'000'000 - 65536);
}

TEST_F(profile, endless_names_share_a_row) {
  for (int i = 0; i < 5000; ++i) {
    ks::profile_start(std::to_string(i));
    ks::profile_stop(std::to_string(i));
  }
  const ks::profile_report report = ks::collect_profile();
  EXPECT_TRUE(outline(report).ends_with(" 4095:1 (other):904"));
  EXPECT_NE(report.warnings.at(0).find("limit of 4096 rows"), std::string::npos);
}

TEST_F(profile, a_stream_needs_a_gpu) {
  const auto open = [] { KS_PROFILE("kernel", ks::stream()); };
  if (ks::device_count() > 0) {
    EXPECT_NO_THROW(open());
    return;
  }
  EXPECT_THROW(open(), ks::error);
  EXPECT_EQ(to_string(ks::collect_profile()), "no section was profiled");
}

TEST_F(profile, a_scope_may_end_on_another_thread) {
  std::unique_ptr<ks::profile_scope> moving;
  std::thread([&] { moving = std::make_unique<ks::profile_scope>("coroutine"); }).join();
  moving.reset();
  EXPECT_EQ(outline(), "coroutine:1");
}

TEST(histogram, percentiles_are_within_a_64th_of_the_sorted_values) {
  std::mt19937_64 random(3);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<std::int64_t> values(1 + random() % 500);
    ks::profiling::histogram halves[2];
    for (std::int64_t& value : values) {
      value = static_cast<std::int64_t>(random() >> (20 + trial % 30 + random() % 14));
      halves[random() % 2].add(value);
    }
    halves[0].merge(halves[1]);
    std::sort(values.begin(), values.end());
    for (const int percent : {1, 50, 99, 100}) {
      const std::int64_t exact = values[(values.size() * percent + 99) / 100 - 1];
      EXPECT_LE(std::abs(halves[0].percentile(percent) - exact), exact / 64);
    }
  }
}

TEST(profile_table, gives_rates_and_keeps_names_as_text) {
  ks::profile_report report;
  report.rows = {{"step", 0, ks::device::host(), 4, 0, 2.0, 0.6, 0, 0},
                 {"é\x1b", 1, ks::device::gpu(1), 1000, 3, 0.05, 61e-6, 4e12, 1e9}};
  EXPECT_EQ(to_string(report),
            "name     on         calls     total      mean       p99   GFLOP/s      GB/s\n"
            "step     cpu            4    2.00 s    500 ms    600 ms         -         -\n"
            "  é\\x1b  gpu 1       1000   50.0 ms   50.0 us   61.0 us     80000      20.0  and 3 not timed");
  EXPECT_ERROR(ks::save_timeline(report, "/dev/full"), "No space left");
  EXPECT_ERROR(ks::save_timeline(report, testing::TempDir() + "no/such/folder"),
               "no/such/folder: cannot write it: No such file");
}

}  // namespace
