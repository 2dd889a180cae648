#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "backend/events.hpp"
#include "backend/gpu.hpp"
#include "backend/scratch.hpp"
#include "backend/timing_kernels.hpp"
#include "machine/architectures.hpp"
#include "timing/benchmark/statistics.hpp"
#include "timing/benchmark/stopwatch.hpp"
#include "timing/benchmark/throttle_watch.hpp"

// A sample is enqueued whole behind a gate, so that the GPU never waits for the host between its two events. The events
// still read some 2 us more than the kernel runs. That excess is measured on an empty kernel and taken off.

namespace kernelscope::benchmarking {
namespace {

/// Two ticks of the events' clock on Hopper: one for the sample and one for the calibration.
constexpr double event_resolution = 64e-9;
/// This much more than nothing is work, however slow a tool has made the empty kernel.
constexpr double always_work_seconds = 0.5e-6;
constexpr int calibration_samples = 51;
/// Beyond the callable's own time on the host, for a thread that loses its processor.
constexpr double gate_grace_seconds = 0.05;
/// A host that was late once is given another try.
constexpr int gate_tries = 3;
/// A launch on another stream delays this stream's events, and would pass for work on it. It gets time to go first.
constexpr std::chrono::milliseconds other_streams_pause{1};
/// Asking NVML leaves the GPU idle, so it is done seldom.
constexpr double throttle_interval_seconds = 0.02;
/// The L2 does not evict in strict order of age, so one sweep of its own size leaves some lines.
constexpr std::size_t sweep_factor = 3;

struct free_device_memory {
  void operator()(void* data) const { gpu::release(gpu::memory_kind::device, data); }
};

class gpu_stopwatch final : public stopwatch {
 public:
  gpu_stopwatch(const std::function<void()>& call, cache_state cache, stream on)
      : call_(call), cache_(cache), on_(on), facts_(facts_of()), throttling_(facts_) {
    if (cache == cache_state::cold) {
      other_data_.reset(gpu::allocate(gpu::memory_kind::device, sweep_bytes()));
      gpu::enqueue_zero_fill(other_data_.get(), sweep_bytes(), on);
    }
    warm_up();
    calibrate();
  }

  /// The runtime cannot say whether anything was enqueued, so this goes by the events. The least work, a fill of a few
  /// bytes, reads halfway from nothing to an empty kernel. The line is at half that.
  bool sees_work() {
    const auto call_and_pause = [this] {
      call_();
      std::this_thread::sleep_for(other_streams_pause);
    };
    std::vector<double> readings;
    const double start = now();
    do {
      readings.push_back(reading(call_and_pause));
    } while (gated_ && readings.size() < 9 && now() - start < warm_up_seconds);
    const double line = around_nothing_ + std::min((around_empty_kernel_ - around_nothing_) / 4, always_work_seconds);
    return !gated_ || distribution_of(readings).lower_quartile > line;
  }

  double sample(bool interrupted) override {
    if (interrupted && cache_ == cache_state::warm) call_();
    const double seconds = reading(call_);
    if (now() >= next_look_) {
      throttling_.look();
      next_look_ = now() + throttle_interval_seconds;
    }
    // A tiny fill or copy has less excess than a kernel, and must not come out as no time at all.
    return gated_ ? empty_kernel_ + std::max(0.0, seconds - around_empty_kernel_) : seconds;
  }

  double resolution() const override { return event_resolution; }

  void label(timing& result) const override {
    result.where = device::gpu(facts_.index);
    result.cache = cache_;
    throttling_.label(result);
    if (!gated_) {
      result.warnings.emplace_back(
          "launch cost is included: the callable waits for the GPU, enqueues more than a stream holds, or runs with "
          "blocking launches");
    } else if (result.median <= empty_kernel_ + event_resolution) {
      result.warnings.emplace_back("no longer than an empty kernel, which is the least that can be measured");
    }
  }

 private:
  std::size_t sweep_bytes() const {
    return sweep_factor * std::max<std::size_t>(machine::last_cache_bytes(facts_), 1 << 20) / 16 * 16;
  }
  double clock_hz() const { return facts_.clock_hz > 0 ? facts_.clock_hz : 1e9; }

  /// With no gate: the first launch of a kernel loads it, which may wait for the device.
  void warm_up() {
    gpu::enqueue_empty_kernel(on_);
    call_();
    gpu::synchronize(on_);
    for (const double start = now(); now() - start < warm_up_seconds;) {
      const double before = now();
      call_();
      host_seconds_ = std::max(host_seconds_, now() - before);
      gpu::synchronize(on_);
    }
  }

  void calibrate() {
    const auto typical_reading = [this](const std::function<void()>& enqueue, int count) {
      std::vector<double> readings(count);
      for (double& each : readings) each = reading(enqueue);
      return distribution_of(readings).median;
    };
    empty_kernel_ = gpu::measure_empty_kernel();
    around_nothing_ = typical_reading([] {}, calibration_samples / 4);
    around_empty_kernel_ = typical_reading([this] { gpu::enqueue_empty_kernel(on_); }, calibration_samples);
  }

  double reading(const std::function<void()>& enqueue) {
    for (int tries = 0; gated_ && tries < gate_tries; ++tries) {
      const double seconds = read_events(enqueue);
      if (flags().timed_out == 0) return seconds;
    }
    gated_ = false;
    return read_events(enqueue);
  }

  double read_events(const std::function<void()>& enqueue) {
    if (other_data_) gpu::enqueue_sweep(other_data_.get(), sweep_bytes(), on_);
    flags().open = 0;
    flags().timed_out = 0;
    const double patience = 2 * host_seconds_ + gate_grace_seconds;
    if (gated_) gpu::enqueue_gate(&flags(), static_cast<std::int64_t>(patience * clock_hz()), on_);
    try {
      start_.record(on_);
      enqueue();
      stop_.record(on_);
    } catch (...) {
      open_gate();
      gpu::synchronize(on_);  // The gate reads memory that is only on loan.
      throw;
    }
    open_gate();
    stop_.wait();
    return stop_.seconds_since(start_);
  }

  void open_gate() {
    std::atomic_thread_fence(std::memory_order_seq_cst);
    flags().open = 1;
  }

  gpu::gate_flags& flags() const { return *flag_memory_.data<gpu::gate_flags>(); }

  const std::function<void()>& call_;
  cache_state cache_;
  stream on_;
  const device_facts& facts_;
  throttle_watch throttling_;
  double next_look_ = 0;
  gpu::event start_, stop_;
  gpu::scratch flag_memory_{sizeof(gpu::gate_flags)};
  std::unique_ptr<void, free_device_memory> other_data_;
  bool gated_ = true;
  double host_seconds_ = 0;
  double around_nothing_ = 0, around_empty_kernel_ = 0, empty_kernel_ = 0;
};

}  // namespace

std::unique_ptr<stopwatch> make_gpu_stopwatch(const std::function<void()>& call, cache_state cache, stream on) {
  auto made = std::make_unique<gpu_stopwatch>(call, cache, on);
  if (!made->sees_work()) return nullptr;
  return made;
}

}  // namespace kernelscope::benchmarking
