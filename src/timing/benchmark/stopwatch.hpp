#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "kernelscope/benchmark.hpp"

namespace kernelscope::benchmarking {

/// Long enough for an idle processor to reach its working clock.
inline constexpr double warm_up_seconds = 0.025;

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// Times one callable, which it has warmed up and which must outlive it.
class stopwatch {
 public:
  virtual ~stopwatch() = default;

  /// The seconds of one call. `interrupted` says that another callable has used the caches since the last sample.
  virtual double sample(bool interrupted) = 0;

  /// The error in seconds that all samples may share, so that no number of them removes it.
  virtual double resolution() const = 0;

  /// Fills in `where`, `cache` and `throttled`, and adds its warnings. `median` is set already.
  virtual void label(timing& result) const = 0;
};

std::unique_ptr<stopwatch> make_cpu_stopwatch(const std::function<void()>& call, cache_state cache);

/// On the current device. Null if the callable enqueues nothing on the stream.
std::unique_ptr<stopwatch> make_gpu_stopwatch(const std::function<void()>& call, cache_state cache, stream on);

}  // namespace kernelscope::benchmarking
