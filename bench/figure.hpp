#pragma once

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

/// Prints one result as a line of JSON, which `./run bench` gathers. `against` names the limit or peer that was
/// measured in the same run, in the same unit.
inline void report_figure(const std::string& name, double value, const char* unit, const char* against = "",
                          double against_value = 0) {
  std::printf(R"({"name": "%s", "value": %.6g, "unit": "%s")", name.c_str(), value, unit);
  if (*against != '\0') std::printf(R"(, "against": "%s", "against_value": %.6g)", against, against_value);
  std::printf("}\n");
  std::fflush(stdout);
}

/// The median wall time of a job that waits for its own result, after two runs to warm up.
template <class Job>
double median_seconds(int runs, const Job& job) {
  std::vector<double> seconds;
  for (int run = -2; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    job();
    if (run >= 0) seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2];
}
