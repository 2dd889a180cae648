#pragma once

#include <cstdint>
#include <functional>

namespace kernelscope::cpu {

/// KERNELSCOPE_THREADS, or else the number of processors that this process may run on.
int thread_count();

/// Calls `task(i)` for each i in [0, count), starting them in order, on this thread and others. A task's exception is
/// rethrown here, that of the lowest i if there are several. Called from inside a task, it uses no further threads.
///
/// Threads last for one call, so nothing is left to hang after a fork. Starting one costs some 30 us: make tasks longer
/// than that. For results that do not depend on the thread count, store one for each task and merge them in order.
void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& task);

}  // namespace kernelscope::cpu
