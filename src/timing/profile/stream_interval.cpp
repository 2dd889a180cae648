#include "timing/profile/stream_interval.hpp"

#include <algorithm>
#include <cmath>

#include "timing/profile/clock.hpp"

namespace kernelscope::profiling {
namespace {

/// Further from its anchor, a time would lose digits to the runtime's float, and the two clocks would drift apart.
constexpr std::int64_t anchor_life_ns = 1'000'000'000;

std::int64_t nanoseconds(double seconds) { return std::llround(seconds * 1e9); }

}  // namespace

void stream_interval::wait() const {
  stop.wait();
  anchor->event.wait();
}

std::int64_t stream_interval::duration_ns() const {
  return std::max<std::int64_t>(0, nanoseconds(stop.seconds_since(start)));
}

profile_span stream_interval::span(std::size_t row) const {
  // Both ends are measured from the anchor, so that rounding cannot push a section past the end of its parent.
  const auto host_time = [this](const gpu::event& mark) {
    return anchor->host_ns + nanoseconds(mark.seconds_since(anchor->event));
  };
  return {row, kernelscope::device::gpu(device), reinterpret_cast<std::uintptr_t>(on.handle()), host_time(start),
          host_time(stop)};
}

std::unique_ptr<stream_interval> interval_pool::begin(int device, stream on) {
  per_device& state = devices_[device];
  if (!state.anchor || now_ns() - state.anchor->host_ns > anchor_life_ns) {
    auto fresh = std::make_shared<clock_anchor>();
    fresh->event.record(state.idle.get());
    fresh->host_ns = now_ns();
    state.anchor = std::move(fresh);
  }
  if (state.spare.empty()) state.spare.push_back(std::make_unique<stream_interval>());
  std::unique_ptr<stream_interval> interval = std::move(state.spare.back());
  state.spare.pop_back();
  interval->device = device;
  interval->on = on;
  interval->anchor = state.anchor;
  interval->start.record(on);
  return interval;
}

void interval_pool::give_back(std::unique_ptr<stream_interval> interval) {
  interval->anchor.reset();
  const auto state = devices_.find(interval->device);
  if (state != devices_.end()) state->second.spare.push_back(std::move(interval));
}

}  // namespace kernelscope::profiling
