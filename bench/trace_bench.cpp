// What trace points cost on the host. The trace goes to a temporary folder, and needs 3.3 GB there.

#include <cstdlib>
#include <filesystem>
#include <kernelscope/trace.hpp>

#include "figure.hpp"
#include "full_trace.hpp"

namespace ks = kernelscope;

namespace {

/// With the time that it takes to write the files.
double seconds_for_each_point(const std::string& folder, const ks::tensor_view& tensor, int points) {
  const auto record = [&] {
    ks::tracer tracer(folder, {true});
    for (int point = 0; point < points; ++point) KS_TRACE("x", tensor);
    if (tracer.finish().tensors != points) throw std::runtime_error("tensors are missing from the trace");
  };
  return median_seconds(3, record) / points;
}

}  // namespace

int main() {
  const std::vector<float> values(4096, 1);
  constexpr int points_off = 100'000'000, points_on = 10'000;
  const auto pass_points = [&] {
    for (int point = 0; point < points_off; ++point) KS_TRACE("layers." + std::to_string(point), ks::view(values));
  };
  report_figure("trace point that is off", median_seconds(5, pass_points) / points_off * 1e9, "ns");

  std::string folder = std::filesystem::temp_directory_path() / "kernelscope-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return 1;
  for (const std::string mode : {"full", "watch"}) {
    setenv("KERNELSCOPE_TRACE_MODE", mode.c_str(), 1);
    report_figure("16 KiB trace point on the host, " + mode,
                  seconds_for_each_point(folder, ks::view(values), points_on) * 1e6, "us");
  }
  const std::vector<char> source(full_trace::source_bytes, 1);
  full_trace::report("full trace of a 1B decoder, from the host", folder, source.data(), source.data());
  std::filesystem::remove_all(folder);
}
