#include "kernelscope/benchmark.hpp"

#include <cmath>

#include "backend/events.hpp"
#include "core/format.hpp"
#include "timing/benchmark/roofline.hpp"
#include "timing/benchmark/sampling.hpp"

namespace kernelscope {
namespace {

using benchmarking::stopwatch;

void require_amount(const char* name, double value) {
  if (!std::isfinite(value) || value < 0)
    fail("benchmark", "{} is {}; it must be finite and not negative", name, value);
}

/// Settles where callables are timed, and keeps that device current.
class session {
 public:
  session(const benchmark_options& options, stream on) : options_(options), on_(on) {
    require_amount("uncertainty", options.uncertainty);
    require_amount("max_seconds", options.max_seconds);
    require_amount("per_call.flops", options.per_call.flops);
    require_amount("per_call.bytes", options.per_call.bytes);
    if (options.where.is_host() && on.handle() != nullptr)
      fail("benchmark", "a stream is given, but `where` is the host");
    if (options.where.is_host()) return;
    if (device_count() == 0) {
      if (insists_on_gpu()) throw error("benchmark", no_device_reason());
      return;
    }
    selected_.emplace(options.where.is_gpu() ? options.where.index() : current_device());
    if (gpu::touches_capture(on)) fail("benchmark", "the stream is being captured; time the graph's launch instead");
  }

  std::unique_ptr<stopwatch> watch(const std::function<void()>& call) const {
    if (!call) fail("benchmark", "the callable is empty");
    if (selected_) {
      if (auto made = benchmarking::make_gpu_stopwatch(call, options_.cache.value_or(cache_state::cold), on_))
        return made;
      if (insists_on_gpu())
        fail("benchmark", "the callable enqueued nothing on the stream; pass the stream that it uses");
    }
    return benchmarking::make_cpu_stopwatch(call, options_.cache.value_or(cache_state::warm));
  }

  void complete(timing& result) const {
    benchmarking::add_rates(options_.per_call, result);
    if (result.where.is_gpu()) {
      benchmarking::add_roofline(options_.per_call, facts_of(result.where.index()), result);
    } else if (selected_) {
      result.warnings.emplace_back(
          "timed on the CPU, as the callable enqueued nothing on the null stream: if it uses another, pass that; if "
          "not, set `where` to the host");
    }
  }

 private:
  bool insists_on_gpu() const { return options_.where.is_gpu() || on_.handle() != nullptr; }

  const benchmark_options& options_;
  stream on_;
  std::optional<device_guard> selected_;
};

}  // namespace

timing benchmark(const std::function<void()>& call, const benchmark_options& options, stream on) {
  const session run(options, on);
  timing result = benchmarking::sample_until_stable(*run.watch(call), options, benchmarking::now);
  run.complete(result);
  return result;
}

timing_pair benchmark_pair(const std::function<void()>& baseline, const std::function<void()>& candidate,
                           const benchmark_options& options, stream on) {
  const session run(options, on);
  const auto baseline_watch = run.watch(baseline), candidate_watch = run.watch(candidate);
  timing_pair result = benchmarking::sample_in_turn(*baseline_watch, *candidate_watch, options, benchmarking::now);
  run.complete(result.baseline);
  run.complete(result.candidate);
  return result;
}

}  // namespace kernelscope
