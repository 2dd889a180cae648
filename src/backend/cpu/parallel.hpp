#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace kernelscope::cpu {

/// KERNELSCOPE_THREADS, or else the number of processors that this process may run on.
int thread_count();

/// Calls `task(i)` for each i in [0, count), starting them in order, on this thread and others. A task's exception is
/// rethrown here, that of the lowest i if there are several. Called from inside a task, it shares the threads that have
/// nothing else to do.
///
/// Threads last for one call, or for a `thread_team`, so nothing is left to hang after a fork. Starting one costs some
/// 30 us: make tasks longer than that. For results that do not depend on the thread count, store one for each task and
/// merge them in order.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& task);

/// Keeps the threads from one `parallel_for` of this thread to the next, until its scope ends. They start when they are
/// first needed. Within another team, or in a task, it does nothing.
class thread_team {
 public:
  struct members;

  thread_team();
  ~thread_team();
  thread_team(const thread_team&) = delete;
  thread_team& operator=(const thread_team&) = delete;

 private:
  std::unique_ptr<members> own_;
};

}  // namespace kernelscope::cpu
