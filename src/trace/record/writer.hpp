#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "trace/record/archive.hpp"
#include "trace/record/sequencer.hpp"
#include "trace/ring/ring_reader.hpp"

namespace kernelscope::recording {

/// The thread that empties the rings and writes the files.
///
/// Kernels wait for this thread, and driver calls wait for kernels. So it never calls the driver, and nobody calls the
/// driver while holding a lock that it takes.
class writer {
 public:
  /// `on_stop` is called on the thread if recording ends before `finish`. The references must outlive this.
  writer(const settings& chosen, point_table& points, troubles& admitted,
         std::function<void(const std::string& reason)> on_stop);
  ~writer() { finish(""); }

  void read_from(ring::mailbox& memory, std::uint64_t key);

  /// Waits while the disk is behind.
  void add_from_host(record next);

  values_store& store() { return archive_.store(); }
  const rank_folder& folder() const { return archive_.folder(); }

  bool is_open() const { return open_; }
  std::int64_t replayed_steps();
  /// Rises whenever a ring gives something.
  std::uint64_t progress() const { return progress_; }

  /// Writes what is left. `problem` says why kernels may have been cut off, if they were, and `interruption` why the
  /// program did not run to its end.
  const archive& finish(const std::string& problem, const std::string& interruption = "");

 private:
  void run();
  /// Returns why recording must end, or nothing for a normal end.
  std::string write_until_the_end();
  bool drain_rings();
  void save_before_handler(std::unique_lock<std::mutex>& lock, const char* signal);

  const settings& chosen_;
  point_table& points_;
  troubles& troubles_;
  const std::function<void(const std::string&)> on_stop_;
  const ring_reader::sink from_device_;
  archive archive_;

  std::mutex mutex_;
  std::condition_variable work_, room_;
  sequencer sequencer_;
  std::list<ring_reader> rings_;
  std::optional<std::string> ending_;
  std::string interruption_;
  std::atomic<bool> open_ = true;
  std::atomic<std::uint64_t> progress_ = 0;
  std::thread thread_;
};

}  // namespace kernelscope::recording
