#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>
#include <vector>

#include "trace/record/values_file.hpp"

namespace kernelscope::recording {

/// One thread's task: pieces of one file.
struct write_task {
  values_file* file = nullptr;
  std::vector<values_piece> pieces{};
  std::atomic<bool> is_done = false;
};

/// The threads that fill the files of large tensors. They start when they are first needed. For any thread.
class write_pool {
 public:
  /// `threads` counts one that waits.
  explicit write_pool(int threads);
  ~write_pool();
  write_pool(const write_pool&) = delete;
  write_pool& operator=(const write_pool&) = delete;

  /// The task must stay where it is until it is done.
  void add(write_task& task);
  /// Takes on tasks meanwhile.
  void wait_for(const write_task& task);

 private:
  void work();
  /// False if no task can begin.
  bool run_one(std::unique_lock<std::mutex>& lock);

  const std::size_t most_workers_;
  std::mutex mutex_;
  std::condition_variable added_, done_;
  std::deque<write_task*> waiting_;
  /// The files that a thread is in a plain write to.
  std::set<const values_file*> busy_;
  std::vector<std::thread> workers_;
  std::size_t idle_ = 0;
  bool is_closing_ = false;
};

}  // namespace kernelscope::recording
