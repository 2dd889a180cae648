#include "trace/record/launch_time.hpp"

#include <unistd.h>

#include <chrono>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "core/environment.hpp"
#include "core/format.hpp"

namespace kernelscope::recording {
namespace {

struct process_facts {
  pid_t parent = 0;
  /// In clock ticks since the machine started.
  std::int64_t started = 0;
};

std::optional<process_facts> facts_of_process(pid_t process) {
  // Fields 4 and 22 in proc_pid_stat(5). The second is the program's name in parentheses, which may hold anything.
  constexpr int fields_between = 17;
  std::string text, skipped;
  std::getline(std::ifstream(formatted("/proc/{}/stat", process)), text, '\0');
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  process_facts facts;
  fields >> skipped >> facts.parent;
  for (int field = 0; field < fields_between; ++field) fields >> skipped;
  return fields >> facts.started ? std::optional(facts) : std::nullopt;
}

bool is_of_this_run(pid_t process) {
  std::error_code ignored;
  if (!std::filesystem::equivalent(formatted("/proc/{}/exe", process), "/proc/self/exe", ignored)) return false;
  const std::string wanted = formatted("KERNELSCOPE_TRACE={}", environment_value("KERNELSCOPE_TRACE"));
  std::ifstream environment(formatted("/proc/{}/environ", process));
  for (std::string variable; std::getline(environment, variable, '\0');) {
    if (variable == wanted) return true;
  }
  return false;
}

}  // namespace

std::optional<std::int64_t> launch_time() {
  using namespace std::chrono;
  std::optional<process_facts> first = facts_of_process(getpid());
  while (first && is_of_this_run(first->parent)) first = facts_of_process(first->parent);
  timespec uptime{};
  if (!first || clock_gettime(CLOCK_BOOTTIME, &uptime) != 0) return std::nullopt;
  const auto boot = system_clock::now().time_since_epoch() - seconds(uptime.tv_sec) - nanoseconds(uptime.tv_nsec);
  // The count of ticks is rounded down.
  return ceil<milliseconds>(boot + milliseconds(seconds(first->started + 1)) / sysconf(_SC_CLK_TCK)).count();
}

}  // namespace kernelscope::recording
