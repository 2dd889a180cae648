#include "trace/record/sequencer.hpp"

#include <algorithm>
#include <utility>

namespace kernelscope::recording {

void sequencer::add_from_host(record next) {
  held_bytes_ += next.footprint();
  held_.push_back({std::move(next), points_.latest(), clock::now()});
  release();
}

void sequencer::add_from_device(record next) {
  append(std::move(next), ready_.empty() ? clock::now() : oldest_);
  release();
}

void sequencer::release(clock::time_point overdue) {
  if (held_.empty()) return;
  const std::uint64_t expected = points_.oldest_expected();
  for (; !held_.empty() && (held_.front().after_point < expected || held_.front().added < overdue); held_.pop_front()) {
    held_bytes_ -= held_.front().content.footprint();
    append(std::move(held_.front().content), held_.front().added);
  }
}

void sequencer::append(record next, clock::time_point added) {
  ready_bytes_ += next.footprint();
  oldest_ = std::min(oldest_, added);
  ready_.push_back(std::move(next));
}

std::vector<record> sequencer::take() {
  ready_bytes_ = 0;
  oldest_ = clock::time_point::max();
  return std::exchange(ready_, {});
}

}  // namespace kernelscope::recording
