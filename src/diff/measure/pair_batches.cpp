#include "diff/measure/pair_batches.hpp"

#include <algorithm>
#include <atomic>

#include "backend/cpu/parallel.hpp"
#include "core/layout.hpp"

namespace kernelscope::diagnose {
namespace {

/// A batch of this size is worth a thread. However small a pair is, it costs as much as so many elements.
constexpr std::int64_t worthwhile_batch = 1 << 18, least_pair_cost = 1 << 9;
/// The elements of copies that may be in hand at once, beside one pair that has more.
constexpr std::int64_t most_copied = 1 << 25;

/// Pairs that only a few threads may work on, each taking the next when it is done.
struct limited_queue {
  std::vector<std::int64_t> positions;
  std::int64_t largest = 1;
  std::atomic<std::size_t> next = 0;

  void add(std::int64_t position, std::int64_t size) {
    positions.push_back(position);
    largest = std::max(largest, size);
  }

  std::int64_t threads() const {
    return std::min(std::max<std::int64_t>(most_copied / largest, 1), std::ssize(positions));
  }

  void serve(const std::function<void(std::span<const std::int64_t>)>& task) {
    for (std::size_t index = next++; index < positions.size(); index = next++) task({&positions[index], 1});
  }
};

}  // namespace

void for_each_batch(const std::vector<tensor_pair>& pairs, const std::vector<std::int64_t>& positions,
                    const std::function<void(std::span<const std::int64_t>)>& task) {
  limited_queue large, rearranged;
  std::vector<std::int64_t> others;
  std::vector<std::size_t> batch_starts;
  std::int64_t cost = worthwhile_batch;
  for (const std::int64_t at : positions) {
    const std::int64_t size = element_count(pairs[at].shape);
    if (size >= most_copied) {
      large.add(at, size);
    } else if (size > worthwhile_batch && !pairs[at].layout.empty()) {
      rearranged.add(at, size);
    } else {
      if (cost >= worthwhile_batch) batch_starts.push_back(others.size());
      cost = (cost >= worthwhile_batch ? 0 : cost) + std::max(size, least_pair_cost);
      others.push_back(at);
    }
  }
  const std::int64_t batches = std::ssize(batch_starts), queued = large.threads() + rearranged.threads();
  batch_starts.push_back(others.size());
  // The queues start first, and the threads that run out of batches help with the loops inside their tasks.
  cpu::parallel_for(queued + batches, [&](std::int64_t index) {
    if (index < queued) return (index < large.threads() ? large : rearranged).serve(task);
    task({others.data() + batch_starts[index - queued], others.data() + batch_starts[index - queued + 1]});
  });
}

}  // namespace kernelscope::diagnose
