#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <unordered_map>

#include "trace/record/record.hpp"

namespace kernelscope::recording {

/// The points that kernels know by number. It outlives each trace, because graphs do. For any thread; nothing that can
/// wait is done under its lock.
class point_table {
 public:
  /// A point that will pass once, until `settle`.
  std::uint64_t expect(std::shared_ptr<const point> origin) {
    const std::lock_guard lock(mutex_);
    return expected_.emplace_hint(expected_.end(), ++latest_, std::move(origin))->first;
  }

  /// A point in a graph, which may pass any number of times, until `retire`.
  std::uint64_t keep(std::shared_ptr<const point> origin, int device = 0) {
    const std::lock_guard lock(mutex_);
    return kept_.emplace(++latest_, kept_point{std::move(origin), device}).first->first;
  }

  /// For a point whose graph is gone. Its last records may still be in the ring, so it is only forgotten once they have
  /// been read: when a point that was made later arrives through the same ring, or the trace ends.
  void retire(std::uint64_t number) {
    const std::lock_guard lock(mutex_);
    retired_[kept_.at(number).device].push_back({number, latest_});
  }

  /// For the ring's reader, in the ring's order. Null for a number that is not known.
  std::shared_ptr<const point> find(std::uint64_t number) {
    const std::lock_guard lock(mutex_);
    if (const auto found = kept_.find(number); found != kept_.end()) {
      forget(retired_[found->second.device], number);
      return found->second.origin;
    }
    const auto found = expected_.find(number);
    return found == expected_.end() ? nullptr : found->second;
  }

  void settle(std::uint64_t number) {
    const std::lock_guard lock(mutex_);
    expected_.erase(number);
  }

  /// For the end of a trace. Settles all, and returns how many were still expected.
  std::int64_t abandon_expected() {
    const std::lock_guard lock(mutex_);
    const auto count = static_cast<std::int64_t>(expected_.size());
    expected_.clear();
    for (auto& [device, points] : retired_) forget(points, std::numeric_limits<std::uint64_t>::max());
    return count;
  }

  /// Numbers rise in the order of the calls.
  std::uint64_t latest() const {
    const std::lock_guard lock(mutex_);
    return latest_;
  }

  std::uint64_t oldest_expected() const {
    const std::lock_guard lock(mutex_);
    return expected_.empty() ? std::numeric_limits<std::uint64_t>::max() : expected_.begin()->first;
  }

  /// Notes that trace kernels may run on the device without a call. True the first time.
  bool add_graph_device(int device) {
    const std::lock_guard lock(mutex_);
    return graph_devices_.insert(device).second;
  }

  std::set<int> graph_devices() const {
    const std::lock_guard lock(mutex_);
    return graph_devices_;
  }

  /// Whether a graph begins steps, so that the host cannot know in which step an enqueued point will run.
  std::atomic<bool> graphs_begin_steps = false;

 private:
  struct kept_point {
    std::shared_ptr<const point> origin;
    int device;
  };

  struct retired_point {
    std::uint64_t number, latest_then;
  };

  /// Forgets those that were retired before a point was made.
  void forget(std::deque<retired_point>& points, std::uint64_t newer) {
    for (; !points.empty() && points.front().latest_then < newer; points.pop_front())
      kept_.erase(points.front().number);
  }

  mutable std::mutex mutex_;
  std::uint64_t latest_ = 0;
  std::map<std::uint64_t, std::shared_ptr<const point>> expected_;
  std::unordered_map<std::uint64_t, kept_point> kept_;
  /// By device.
  std::map<int, std::deque<retired_point>> retired_;
  std::set<int> graph_devices_;
};

}  // namespace kernelscope::recording
