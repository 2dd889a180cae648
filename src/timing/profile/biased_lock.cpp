#include "timing/profile/biased_lock.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

namespace kernelscope::profiling {
namespace {

long membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

void run_barrier_on_all_threads() {
  if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0) return;
  // Registering takes milliseconds, so the first visitor pays for it and not the first scope.
  if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0 && membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0)
    return;
  // A sandbox has since taken the call away. No processor holds a store back for this long.
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

}  // namespace

bool biased_lock::kernel_runs_barriers() {
  const long commands = membarrier(MEMBARRIER_CMD_QUERY);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

void biased_lock::lock() {
  visitors_.lock();
  visitor_inside_.store(true);
  if (kernel_runs_barriers_) run_barrier_on_all_threads();
  while (owner_inside_.load()) std::this_thread::yield();
}

void biased_lock::unlock() {
  visitor_inside_.store(false, std::memory_order_release);
  visitors_.unlock();
}

void biased_lock::give_way() {
  owner_inside_.store(false, std::memory_order_release);
  const std::lock_guard until_the_visitor_leaves(visitors_);
}

}  // namespace kernelscope::profiling
