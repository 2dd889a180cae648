#include "backend/cpu/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "core/environment.hpp"
#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::cpu {
namespace {

constexpr int most_threads = 1024;

thread_local bool inside_task = false;

}  // namespace

int thread_count() {
  if (const std::string_view setting = environment_value("KERNELSCOPE_THREADS"); !setting.empty()) {
    const std::int64_t count = parse_integer(setting).value_or(0);
    if (count < 1 || count > most_threads) {
      fail("KERNELSCOPE_THREADS", "\"{}\"; expected a number from 1 to {}", printable(setting), most_threads);
    }
    return static_cast<int>(count);
  }
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

void parallel_for(std::int64_t count, const std::function<void(std::int64_t)>& task) {
  const std::int64_t threads = inside_task || count < 2 ? 1 : std::min<std::int64_t>(thread_count(), count);
  if (threads == 1) {
    for (std::int64_t i = 0; i < count; ++i) task(i);
    return;
  }

  std::atomic<std::int64_t> next = 0;
  std::mutex failure_mutex;
  std::exception_ptr failure;
  std::int64_t failed_task = count;
  const auto work = [&] {
    inside_task = true;
    for (std::int64_t i = next++; i < count; i = next++) {
      try {
        task(i);
      } catch (...) {
        next = count;
        const std::lock_guard lock(failure_mutex);
        if (i < failed_task) failure = std::current_exception();
        failed_task = std::min(i, failed_task);
      }
    }
    inside_task = false;
  };
  {
    std::vector<std::jthread> workers;
    try {
      while (std::ssize(workers) + 1 < threads) workers.emplace_back(work);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the threads that did start do all the work
    }
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace kernelscope::cpu
