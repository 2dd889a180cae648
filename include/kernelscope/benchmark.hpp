#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"
#include "kernelscope/work.hpp"

namespace kernelscope {

/// What the caches hold when a call starts: other data, or whatever the call before it left.
enum class cache_state { cold, warm };

struct benchmark_options {
  work per_call{};
  /// By default cold on a GPU and warm on the CPU.
  std::optional<cache_state> cache{};
  /// Whose time is taken. By default the current GPU's, or the CPU's if there is no GPU, or if no stream is given and
  /// the callable enqueues nothing on the null stream.
  device where{};
  /// Sampling ends when the median's 95% interval is within this fraction of it...
  double uncertainty = 0.005;
  /// ...or after this long, once there are six samples.
  double max_seconds = 1;
};

enum class roofline_side { memory, compute };

/// The times are those of one call, in seconds.
struct timing {
  device where;
  cache_state cache = cache_state::cold;
  std::int64_t samples = 0;
  double median = 0;
  /// The median's 95% confidence interval.
  double median_low = 0, median_high = 0;
  /// The interquartile range.
  double spread = 0;
  double min = 0, max = 0;
  /// Whether `uncertainty` was reached.
  bool stable = false;
  /// Whether the GPU lowered its clocks for power or heat. Empty if that cannot be known.
  std::optional<bool> throttled;

  std::optional<double> flops_per_second, bytes_per_second;
  /// The least time that the device's peaks allow, over the median; and the peak that sets it.
  std::optional<double> roofline_share;
  std::optional<roofline_side> bound_by;

  std::vector<std::string> warnings;
};

/// Calls `call` many times, and times what it enqueues on the stream, without the cost of launching it. `call` should
/// not wait for the GPU: if it does, that cost is included and a warning says so. Throws during a graph capture.
timing benchmark(const std::function<void()>& call, const benchmark_options& options, stream on = {});

inline timing benchmark(const std::function<void()>& call, stream on = {}) {
  return benchmark(call, benchmark_options{}, on);
}

struct timing_pair {
  timing baseline, candidate;
  /// The baseline's time over the candidate's, so above 1 if the candidate is faster; and its 95% interval.
  double speedup = 0, speedup_low = 0, speedup_high = 0;
};

/// Times two callables in turn, so that a drift in clocks or load reaches both alike.
timing_pair benchmark_pair(const std::function<void()>& baseline, const std::function<void()>& candidate,
                           const benchmark_options& options, stream on = {});

inline timing_pair benchmark_pair(const std::function<void()>& baseline, const std::function<void()>& candidate,
                                  stream on = {}) {
  return benchmark_pair(baseline, candidate, benchmark_options{}, on);
}

std::string to_string(const timing& result);
std::string to_string(const timing_pair& result);
std::string to_json(const timing& result);
std::string to_json(const timing_pair& result);

}  // namespace kernelscope
