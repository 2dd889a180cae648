#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <vector>

#include "trace/record/point_table.hpp"

namespace kernelscope::recording {

/// Puts records in execution order. A host tensor is copied at once, but it takes its place behind the device points
/// that were enqueued before it, so the order does not depend on how far the GPU lags. For one thread at a time.
class sequencer {
 public:
  using clock = std::chrono::steady_clock;

  explicit sequencer(const point_table& points) : points_(points) {}

  void add_from_host(record next);
  void add_from_device(record next);

  /// Lets go of the host records whose device points have arrived, and of those added before `overdue`.
  void release(clock::time_point overdue = {});

  /// The records whose place is settled.
  std::vector<record> take();

  /// When the oldest of those was added; the end of time if there is none.
  clock::time_point oldest() const { return oldest_; }
  std::uint64_t ready_bytes() const { return ready_bytes_; }
  /// With the records that are held back.
  std::uint64_t bytes() const { return ready_bytes_ + held_bytes_; }

 private:
  struct held_record {
    record content;
    std::uint64_t after_point;
    clock::time_point added;
  };

  void append(record next, clock::time_point added);

  const point_table& points_;
  std::vector<record> ready_;
  std::deque<held_record> held_;
  std::uint64_t ready_bytes_ = 0, held_bytes_ = 0;
  clock::time_point oldest_ = clock::time_point::max();
};

}  // namespace kernelscope::recording
