// What a profiler scope costs on the CPU, beside two readings of std::chrono::steady_clock.

#include <sys/resource.h>

#include "figure.hpp"
#include "kernelscope/profile.hpp"

namespace {

/// Short, so that the median leaves out the batches in which the thread lost its processor.
constexpr int batch = 10'000;

template <class Step>
double nanoseconds_each(const Step& step) {
  return 1e9 / batch * median_seconds(1000, [&] {
           for (int i = 0; i < batch; ++i) step(i);
         });
}

double peak_mebibytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

}  // namespace

int main() {
  const double clocks = 2 * nanoseconds_each([](int) { static_cast<void>(std::chrono::steady_clock::now()); });
  const double before = peak_mebibytes();
  report_figure("profile scope", nanoseconds_each([](int) { KS_PROFILE("attention"); }), "ns", "two clock readings",
                clocks);
  report_figure("profile memory after 10^7 scopes", peak_mebibytes() - before, "MiB");

  std::vector<std::string> names(256);
  for (std::size_t i = 0; i < names.size(); ++i) names[i] = "model.layers." + std::to_string(i) + ".attention";
  KS_PROFILE("step");
  report_figure("profile scope, nested, 256 names",
                nanoseconds_each([&](int i) { KS_PROFILE(names[i % 256], {2, 8}); }), "ns", "two clock readings",
                clocks);
  const auto by_name = [](int) {
    KS_PROFILE_START("attention");
    KS_PROFILE_STOP("attention");
  };
  report_figure("profile start and stop", nanoseconds_each(by_name), "ns", "two clock readings", clocks);
}
