#include "trace/record/write_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <system_error>

namespace kernelscope::recording {
namespace {

/// More do not make the page cache faster.
constexpr int most_write_threads = 16;

/// The program's handlers must not run on a worker. But a fault that is blocked would kill it with the trace unsaved.
void block_all_but_faults() {
  sigset_t blocked;
  sigfillset(&blocked);
  sigdelset(&blocked, SIGSEGV);
  sigdelset(&blocked, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
}

}  // namespace

write_pool::write_pool(int threads) : most_workers_(std::min(threads, most_write_threads) - 1) {}

write_pool::~write_pool() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  added_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void write_pool::add(write_task& task) {
  const std::lock_guard lock(mutex_);
  waiting_.push_back(&task);
  added_.notify_one();
  if (idle_ >= waiting_.size() || workers_.size() == most_workers_) return;
  try {
    workers_.emplace_back([this] { work(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the thread that waits does the work
  }
}

void write_pool::wait_for(const write_task& task) {
  std::unique_lock lock(mutex_);
  while (!task.is_done) {
    if (!run_one(lock)) done_.wait(lock);
  }
}

void write_pool::work() {
  block_all_but_faults();
  std::unique_lock lock(mutex_);
  while (!is_closing_) {
    if (run_one(lock)) continue;
    ++idle_;
    added_.wait(lock);
    --idle_;
  }
}

bool write_pool::run_one(std::unique_lock<std::mutex>& lock) {
  // A plain write is the cheapest, but Linux allows a file one at a time. Any number of threads can fill its mapping.
  auto next = std::ranges::find_if(waiting_, [&](const write_task* task) { return !busy_.contains(task->file); });
  const bool is_plain = next != waiting_.end();
  if (!is_plain) next = std::ranges::find_if(waiting_, [](const write_task* task) { return task->file->can_map(); });
  if (next == waiting_.end()) return false;
  write_task& task = **next;
  waiting_.erase(next);
  if (is_plain) busy_.insert(task.file);

  lock.unlock();
  task.file->write(task.pieces, is_plain ? write_method::plain : write_method::mapped);
  lock.lock();

  if (is_plain) busy_.erase(task.file);
  task.is_done = true;
  done_.notify_all();
  // If this thread was only waiting, it may leave now.
  if (is_plain && !waiting_.empty()) added_.notify_one();
  return true;
}

}  // namespace kernelscope::recording
