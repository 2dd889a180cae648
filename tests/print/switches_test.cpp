#include "print/switches.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <map>

#include "kernelscope/print.hpp"
#include "support/expect_error.hpp"

namespace {

using environment = std::map<std::string, std::string>;

/// The switches are read once in a process, so each case gets one of its own, which reports on standard error.
void expect_report(const environment& variables, const std::function<std::string()>& job, const std::string& expected) {
  const auto child = [&] {
    clearenv();
    for (const auto& [name, value] : variables) setenv(name.c_str(), value.c_str(), 1);
    try {
      std::fputs(job().c_str(), stderr);
    } catch (const ks::error& thrown) {
      std::fputs(thrown.what(), stderr);
    }
    _exit(0);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), testing::Eq(expected));
}

/// In order: "n" for each name that is evaluated, "t" for each tensor, and the head and line count of each print.
std::string print_points() {
  static const float values[2000] = {};
  std::string events;
  const auto name = [&](const char* text) { return events += "n", std::string(text); };
  const auto tensor = [&] { return events += "t", ks::view(values, {20, 100}); };
  ks::set_print_output([&](std::string_view text) {
    const auto lines = std::count(text.begin(), text.end(), '\n');
    events.append("<").append(text.substr(0, text.find("  "))).append(" " + std::to_string(lines) + ">");
  });
  KS_PRINT(name("layers.1.q"), tensor());
  KS_PRINT(name("layers.2.q"), tensor(), {.line_width = 999}, nullptr);
  KS_PRINT_AT(2, name("detail"), tensor(), ks::stream());
  return events;
}

std::string rank_and_size() {
  const ks::launcher_rank process = ks::rank_from_launcher();
  return std::to_string(process.rank).append("/").append(std::to_string(process.world_size.value_or(-1)));
}

TEST(switches, a_point_that_is_off_evaluates_nothing) {
  expect_report({}, print_points, "nt<layers.1.q 9>nt<layers.2.q 9>");
  expect_report({{"KERNELSCOPE_LEVEL", "0"}}, print_points, "");
  expect_report({{"KERNELSCOPE_PRINT", "off"}}, print_points, "");
  expect_report({{"KERNELSCOPE_RANKS", "1-"}}, print_points, "");
  expect_report({{"KERNELSCOPE_LEVEL", "2"}, {"KERNELSCOPE_NAMES", "-layers.*"}}, print_points, "nnnt<detail 9>");
}

TEST(switches, choose_ranks_names_and_how_much) {
  expect_report({{"RANK", "3"}, {"KERNELSCOPE_RANKS", "0,2-3"}, {"KERNELSCOPE_NAMES", "*.1.*"}}, print_points,
                "nt<[rank 3] layers.1.q 9>n");
  expect_report({{"KERNELSCOPE_PRINT", "summary"}}, print_points, "nt<layers.1.q 1>nt<layers.2.q 1>");
  expect_report({{"KERNELSCOPE_PRINT", "all"}, {"KERNELSCOPE_NAMES", "*.2.*"}}, print_points, "nnt<layers.2.q 22>");
}

TEST(switches, a_mistyped_value_is_an_error) {
  expect_report({{"KERNELSCOPE_LEVEL", "debug"}}, print_points,
                "KERNELSCOPE_LEVEL: \"debug\"; expected a whole number, 0 or more");
  expect_report({{"KERNELSCOPE_PRINT", "1"}}, print_points,
                "KERNELSCOPE_PRINT: \"1\"; expected off, summary, values or all");
  for (const char* bad : {"3-1", "a", "-1", "1,,2", "1-2-3"}) EXPECT_ERROR(ks::number_set(bad, "X"), "X: \"");
}

TEST(switches, the_innermost_launcher_gives_the_rank) {
  expect_report({}, rank_and_size, "0/-1");
  expect_report({{"OMPI_COMM_WORLD_RANK", "2"}, {"OMPI_COMM_WORLD_SIZE", "4"}}, rank_and_size, "2/4");
  expect_report({{"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}, rank_and_size, "1/2");
  expect_report({{"SLURM_PROCID", "5"}, {"SLURM_STEP_NUM_TASKS", "8"}}, rank_and_size, "5/8");
  expect_report({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}, rank_and_size, "0/-1");
  expect_report({{"WORLD_RANK", "6"}}, rank_and_size, "6/-1");
  expect_report({{"SLURM_PROCID", "1"}, {"RANK", "9"}, {"WORLD_SIZE", "16"}}, rank_and_size, "9/16");
  expect_report({{"RANK", "0"}, {"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}, rank_and_size, "1/2");
  expect_report({{"RANK", "0"}, {"WORLD_SIZE", "1"}, {"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}, rank_and_size, "1/2");
  expect_report({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"PMI_RANK", "1"}, {"PMI_SIZE", "2"}}, rank_and_size, "1/2");
  expect_report({{"RANK", "3"}, {"PMI_RANK", "0"}, {"PMI_SIZE", "1"}}, rank_and_size, "3/-1");
  expect_report(
      {{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"TORCHELASTIC_RUN_ID", "x"}, {"PMI_RANK", "3"}, {"PMI_SIZE", "4"}},
      rank_and_size, "1/2");
}

TEST(switches, number_sets_hold_lists_and_ranges) {
  const ks::number_set set("7, 2-4", "X");
  for (int number = 0; number < 9; ++number)
    EXPECT_EQ(set.contains(number), number == 7 || (number >= 2 && number <= 4));
  EXPECT_EQ(set.hull(), (std::pair<std::int64_t, std::int64_t>{2, 7}));
}

}  // namespace
