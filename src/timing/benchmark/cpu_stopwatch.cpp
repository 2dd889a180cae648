#include <unistd.h>

#include <algorithm>
#include <vector>

#include "timing/benchmark/statistics.hpp"
#include "timing/benchmark/stopwatch.hpp"

namespace kernelscope::benchmarking {
namespace {

/// Warm calls are timed in batches this long, beside which reading the clock is nothing.
constexpr double batch_seconds = 50e-6;
constexpr std::size_t cache_line = 64;

std::size_t sweep_bytes() {
  long largest = 32L << 20;  // Where the system does not say.
#if defined(_SC_LEVEL3_CACHE_SIZE)
  largest = std::max(largest, sysconf(_SC_LEVEL3_CACHE_SIZE));
#endif
  return 2 * static_cast<std::size_t>(largest);
}

double seconds_of(const std::function<void()>& call, std::int64_t times) {
  // Not `now`: a double of seconds since boot has lost the nanoseconds.
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t i = 0; i < times; ++i) call();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

class cpu_stopwatch final : public stopwatch {
 public:
  cpu_stopwatch(const std::function<void()>& call, cache_state cache) : call_(call), cache_(cache) {
    std::vector<double> empty_spans(101);
    for (double& span : empty_spans) span = seconds_of(call, 0);
    clock_cost_ = distribution_of(empty_spans).median;

    call();  // Its one-off costs must not use up the warm-up.
    for (const double start = now(); now() - start < warm_up_seconds;) {
      if (seconds_of(call, batch_) < batch_seconds) batch_ *= 2;
    }
    if (cache == cache_state::cold) {
      batch_ = 1;
      // Not zeros: untouched pages would all be one page of memory.
      other_data_.assign(sweep_bytes(), 1);
    }
  }

  double sample(bool interrupted) override {
    if (interrupted && cache_ == cache_state::warm) call_();
    const volatile char* data = other_data_.data();
    for (std::size_t i = 0; i < other_data_.size(); i += cache_line) static_cast<void>(data[i]);
    static_cast<void>(now());  // Brings the clock's own code back.
    return (seconds_of(call_, batch_) - clock_cost_) / static_cast<double>(batch_);
  }

  double resolution() const override { return clock_cost_ / static_cast<double>(batch_); }

  void label(timing& result) const override {
    result.where = device::host();
    result.cache = cache_;
  }

 private:
  const std::function<void()>& call_;
  cache_state cache_;
  double clock_cost_ = 0;
  std::int64_t batch_ = 1;
  std::vector<char> other_data_;
};

}  // namespace

std::unique_ptr<stopwatch> make_cpu_stopwatch(const std::function<void()>& call, cache_state cache) {
  return std::make_unique<cpu_stopwatch>(call, cache);
}

}  // namespace kernelscope::benchmarking
