#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "backend/events.hpp"
#include "kernelscope/profile.hpp"

namespace kernelscope::profiling {

/// Ties a device's clock to the host's: an event on an idle stream happens as soon as it is recorded.
struct clock_anchor {
  gpu::event event;
  std::int64_t host_ns = 0;
};

/// The two events around one section.
struct stream_interval {
  int device = 0;
  stream on;
  gpu::event start, stop;
  std::shared_ptr<const clock_anchor> anchor;

  bool is_done() const { return stop.is_done() && anchor->event.is_done(); }
  void wait() const;

  /// These need `is_done`.
  std::int64_t duration_ns() const;
  profile_span span(std::size_t row) const;
};

/// Reuses intervals, since making an event costs more than recording one.
class interval_pool {
 public:
  /// Records `start`. `device` must be current.
  std::unique_ptr<stream_interval> begin(int device, stream on);
  void give_back(std::unique_ptr<stream_interval> interval);

 private:
  struct per_device {
    gpu::private_stream idle;
    std::shared_ptr<const clock_anchor> anchor;
    std::vector<std::unique_ptr<stream_interval>> spare;
  };
  std::map<int, per_device> devices_;
};

}  // namespace kernelscope::profiling
