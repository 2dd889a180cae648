#include "trace/record/writer.hpp"

#include <pthread.h>

#include <algorithm>
#include <csignal>

#include "core/format.hpp"
#include "trace/record/crash_guard.hpp"

namespace kernelscope::recording {
namespace {

using namespace std::chrono_literals;

/// A record waits this long for others to share its file, which leaves the rest of a second for writing it.
constexpr auto longest_wait = 400ms;
/// Neither a kernel nor a signal handler can wake the thread.
constexpr auto ring_poll = 2ms, signal_poll = 20ms;

/// A thread inherits the mask. With all signals blocked it never runs the program's handlers, and a limit on file size
/// fails its write instead of killing the process.
class signals_blocked {
 public:
  signals_blocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous_);
  }
  ~signals_blocked() { pthread_sigmask(SIG_SETMASK, &previous_, nullptr); }
  signals_blocked(const signals_blocked&) = delete;
  signals_blocked& operator=(const signals_blocked&) = delete;

 private:
  sigset_t previous_{};
};

}  // namespace

writer::writer(const settings& chosen, point_table& points, troubles& admitted,
               std::function<void(const std::string&)> on_stop)
    : chosen_(chosen),
      points_(points),
      troubles_(admitted),
      on_stop_(std::move(on_stop)),
      from_device_([this](record next) {
        // The device knows only the first and last step, and a graph may be from a trace that chose other names.
        if (chosen_.steps.contains(next.step) && chosen_.records(next.origin->name, next.origin->op)) {
          sequencer_.add_from_device(std::move(next));
        } else {
          sequencer_.release();
        }
      }),
      archive_(chosen, admitted),
      sequencer_(points) {
  const std::lock_guard lock(mutex_);  // The thread must not look for a signal, or disarm, before this has armed.
  const signals_blocked blocked;
  thread_ = std::thread([this] { run(); });
  pthread_setname_np(thread_.native_handle(), "kernelscope");
  crash_guard::arm();
}

void writer::read_from(ring::mailbox& memory, std::uint64_t key) {
  const std::lock_guard lock(mutex_);
  rings_.emplace_back(memory, chosen_.ring_bytes, key, points_, troubles_, &store());
  if (!open_) rings_.back().stop();
  work_.notify_one();
}

void writer::add_from_host(record next) {
  std::unique_lock lock(mutex_);
  room_.wait(lock, [&] { return sequencer_.bytes() < backlog_bytes || !open_; });
  if (!open_) return;
  // What a graph has sent by now ran before this.
  drain_rings();
  const bool was_full = sequencer_.ready_bytes() >= batch_bytes;
  sequencer_.add_from_host(std::move(next));
  if (!was_full && sequencer_.ready_bytes() >= batch_bytes) work_.notify_one();
}

std::int64_t writer::replayed_steps() {
  const std::lock_guard lock(mutex_);
  std::int64_t most = 0;
  for (const ring_reader& ring : rings_) most = std::max(most, ring.replayed_steps());
  return most;
}

bool writer::drain_rings() {
  bool any = false;
  for (ring_reader& ring : rings_) any = ring.drain(from_device_) || any;
  if (any) ++progress_;
  return any;
}

void writer::save_before_handler(std::unique_lock<std::mutex>& lock, const char* signal) {
  drain_rings();
  sequencer_.release(sequencer::clock::time_point::max());
  std::vector<record> batch = sequencer_.take();
  lock.unlock();
  room_.notify_all();
  archive_.write(std::move(batch));
  archive_.foretell_end(formatted("the program got {}", signal));
  crash_guard::resume();
  lock.lock();
}

std::string writer::write_until_the_end() {
  std::unique_lock lock(mutex_);
  auto written = sequencer::clock::now();
  while (!ending_ && crash_guard::pending_signal() == nullptr) {
    if (const char* signal = crash_guard::handled_signal()) save_before_handler(lock, signal);
    if (archive_.is_closed()) return "";
    const bool busy = drain_rings();
    const auto overdue = sequencer::clock::now() - longest_wait;
    sequencer_.release(overdue);
    const bool has_lost = written < overdue && troubles_.lost() != archive_.lost();
    if (sequencer_.ready_bytes() >= batch_bytes || sequencer_.oldest() < overdue || has_lost) {
      std::vector<record> batch = sequencer_.take();
      lock.unlock();
      room_.notify_all();
      archive_.write(std::move(batch));
      if (archive_.is_closed()) return "";
      written = sequencer::clock::now();
      lock.lock();
    } else if (!busy) {
      work_.wait_for(lock, rings_.empty() ? signal_poll : ring_poll);
    }
  }

  open_ = false;
  const std::string problem = ending_ ? *ending_ : formatted("the program died of {}", crash_guard::pending_signal());
  drain_rings();
  for (ring_reader& ring : rings_) {
    if (!problem.empty()) ring.salvage(from_device_);
    ring.abandon_unfinished();
  }
  troubles_.lose(points_.abandon_expected(), "trace points were enqueued, but the GPU never ran them");
  sequencer_.release();
  archive_.write(sequencer_.take());
  return problem.empty() ? interruption_ : problem;
}

void writer::run() {
  try {
    const std::string problem = write_until_the_end();
    archive_.close(problem.empty() ? io::trace_status::complete : io::trace_status::crashed, problem);
  } catch (const std::exception& failure) {
    archive_.close(io::trace_status::stopped, failure.what());
  }
  bool is_early = false;
  {
    const std::lock_guard lock(mutex_);
    open_ = false;
    is_early = !ending_;
    for (ring_reader& ring : rings_) ring.stop();
    rings_.clear();
    sequencer_.release(sequencer::clock::time_point::max());
    sequencer_.take();
  }
  room_.notify_all();
  if (is_early) on_stop_(archive_.reason());
  crash_guard::disarm();
}

const archive& writer::finish(const std::string& problem, const std::string& interruption) {
  if (thread_.joinable()) {
    {
      const std::lock_guard lock(mutex_);
      ending_ = problem;
      interruption_ = interruption;
    }
    work_.notify_one();
    thread_.join();
    points_.abandon_expected();
  }
  return archive_;
}

}  // namespace kernelscope::recording
