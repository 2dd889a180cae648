#pragma once

#include <atomic>
#include <mutex>

namespace kernelscope::profiling {

/// A lock that costs one thread, its owner, only plain loads and stores; atomic exchanges would be a quarter of a
/// scope.
///
/// Each side raises its flag and then reads the other's, which needs a barrier on both. A visitor has the kernel run
/// the owner's barrier for it. Where the kernel cannot, the owner runs its own.
class biased_lock {
 public:
  /// For visitors, which any thread may be.
  void lock();
  void unlock();

  class owner_guard {
   public:
    explicit owner_guard(biased_lock& held) : held_(held) {
      while (!held.try_as_owner()) held.give_way();
    }
    ~owner_guard() { held_.owner_inside_.store(false, std::memory_order_release); }
    owner_guard(const owner_guard&) = delete;
    owner_guard& operator=(const owner_guard&) = delete;

   private:
    biased_lock& held_;
  };

 private:
  bool try_as_owner() {
    if (kernel_runs_barriers_) {
      owner_inside_.store(true, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    } else {
      owner_inside_.store(true);
    }
    return !visitor_inside_.load();
  }
  void give_way();
  static bool kernel_runs_barriers();

  const bool kernel_runs_barriers_ = kernel_runs_barriers();
  std::atomic<bool> owner_inside_ = false, visitor_inside_ = false;
  std::mutex visitors_;
};

}  // namespace kernelscope::profiling
