#include "backend/cpu/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/environment.hpp"
#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::cpu {
namespace {

constexpr int most_threads = 1024;

/// Each thread that joins a loop starts so many more, and no one thread has to start them all.
constexpr int started_by_each = 2;

/// One call of `parallel_for`.
struct loop {
  std::int64_t count;
  const std::function<void(std::int64_t)>& task;
  /// The loop whose task made the call, if any.
  const loop* outer;

  std::atomic<std::int64_t> next = 0;
  /// The team's mutex guards the rest.
  int helpers = 0;
  std::exception_ptr failure = nullptr;
  std::int64_t failed_task = count;

  std::int64_t tasks_left() const { return count - next; }
  bool lies_within(const loop* other) const {
    return outer == other || (outer != nullptr && outer->lies_within(other));
  }
};

thread_local thread_team::members* current_team = nullptr;
thread_local const loop* current_loop = nullptr;

}  // namespace

struct thread_team::members {
  ~members() {
    {
      const std::lock_guard lock(mutex_);
      is_closing_ = true;
    }
    changed_.notify_all();
    for (std::thread& worker : workers_) {
      if (worker.joinable()) worker.join();
    }
  }

  void run(loop& own) {
    std::unique_lock lock(mutex_);
    open_.push_back(&own);
    changed_.notify_all();
    take_tasks(own, lock);
    std::erase(open_, &own);
    // A task from outside its own loop could want a lock that the caller holds.
    help_until([&] { return own.helpers == 0; }, &own, lock);
  }

  const int size = thread_count();

 private:
  /// Helps with the loops within `outer`, the oldest first. All lie within null.
  template <class Condition>
  void help_until(const Condition& is_done, const loop* outer, std::unique_lock<std::mutex>& lock) {
    const auto wants_help = [&](const loop* each) { return each->tasks_left() > 0 && each->lies_within(outer); };
    while (!is_done()) {
      const auto found = std::ranges::find_if(open_, wants_help);
      if (found == open_.end()) {
        changed_.wait(lock);
        continue;
      }
      loop& joined = **found;
      ++joined.helpers;
      idle_ -= outer == nullptr ? 1 : 0;
      take_tasks(joined, lock);
      idle_ += outer == nullptr ? 1 : 0;
      if (--joined.helpers == 0) changed_.notify_all();
    }
  }

  /// Runs tasks, without the lock, until all have been started.
  void take_tasks(loop& shared, std::unique_lock<std::mutex>& lock) {
    for (int i = 0; i < started_by_each && started_ + 1 < size && idle_ + 1 < shared.tasks_left(); ++i) {
      start_worker(lock);
    }
    lock.unlock();
    const loop* const before = std::exchange(current_loop, &shared);
    for (std::int64_t i = shared.next++; i < shared.count; i = shared.next++) {
      try {
        shared.task(i);
      } catch (...) {
        shared.next = shared.count;
        const std::lock_guard failure_lock(mutex_);
        if (i < shared.failed_task) shared.failure = std::current_exception();
        shared.failed_task = std::min(i, shared.failed_task);
      }
    }
    current_loop = before;
    lock.lock();
  }

  void start_worker(std::unique_lock<std::mutex>& lock) {
    std::thread& place = workers_[started_++];
    ++idle_;
    lock.unlock();
    try {
      place = std::thread([this] {
        current_team = this;
        std::unique_lock own_lock(mutex_);
        help_until([this] { return is_closing_; }, nullptr, own_lock);
      });
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the threads that did start do all the work
    }
    lock.lock();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  /// The loops that may have tasks left, the oldest first.
  std::vector<loop*> open_;
  std::vector<std::thread> workers_ = std::vector<std::thread>(size - 1);
  int started_ = 0, idle_ = 0;
  bool is_closing_ = false;
};

thread_team::thread_team() {
  if (current_team != nullptr) return;
  own_ = std::make_unique<members>();
  current_team = own_.get();
}

thread_team::~thread_team() {
  if (own_) current_team = nullptr;
}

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
  if (count < 2) {
    if (count == 1) task(0);
    return;
  }
  const thread_team team;
  loop own{count, task, current_loop};
  current_team->run(own);
  if (own.failure) std::rethrow_exception(own.failure);
}

}  // namespace kernelscope::cpu
