#include "kernelscope/trace.hpp"

#include <pthread.h>

#include <cstdlib>
#include <mutex>

#include "core/environment.hpp"
#include "core/format.hpp"
#include "trace/record/crash_guard.hpp"
#include "trace/record/follower.hpp"
#include "trace/record/rank_claim.hpp"
#include "trace/record/session.hpp"

namespace kernelscope {

std::atomic<bool> detail::may_be_tracing = true;

namespace {

using namespace std::chrono_literals;
using recording::session;

/// How long a GPU may go without a trace point before the trace ends without it. A program that exits has not asked
/// to wait, so it waits less.
constexpr auto patience_at_finish = 120s, patience_at_exit = 10s;

/// Never destroyed: threads and graphs may outlive `main`.
struct process_state {
  std::mutex mutex;
  std::shared_ptr<session> active;
  bool has_read_environment = false;
  /// For the trace that KERNELSCOPE_TRACE starts.
  trace_options offered;
  /// Whether KERNELSCOPE_TRACE started the trace, which is then of the whole run.
  bool is_of_whole_run = false;
  /// In a forked child, the trace that it does not add to, until it has said so.
  const session* inherited = nullptr;
  recording::point_table points;
  /// Keeps what a forked child inherited, which has a thread that is not there, from ever being destroyed.
  process_state* parent = nullptr;
};

process_state*& state() {
  static auto* current = new process_state;
  return current;
}

std::shared_ptr<session> active_session() {
  const std::lock_guard lock(state()->mutex);
  return state()->active;
}

/// Exit handlers run last first, and this one needs the GPU runtime. So it is registered again once that is up.
void register_exit_handler() {
  static_cast<void>(std::atexit(detail::finish_at_exit));
  static_cast<void>(std::at_quick_exit(detail::finish_at_exit));
}

void register_exit_handler_for_gpu() {
  static std::once_flag once;
  std::call_once(once, register_exit_handler);
}

/// Another thread may have held any lock at the fork, so the child takes none of them.
void start_afresh_in_child() {
  process_state* const parent = state();
  state() = new process_state;
  state()->parent = parent;
  // Under `kernelscope record` the child gets a rank of its own.
  if (environment_value("KERNELSCOPE_RECORD").empty()) {
    state()->has_read_environment = parent->has_read_environment || parent->active != nullptr;
    state()->is_of_whole_run = parent->is_of_whole_run;
    state()->inherited = parent->active ? parent->active.get() : parent->inherited;
  }
  recording::crash_guard::disarm();
}

/// A child may outlive a tracer's scope, and what it does then was not asked for.
void admit_forked_child(const session& inherited, bool is_of_whole_run) {
  recording::report("trace points in a forked child are not recorded, unless it starts a tracer of its own");
  const int folder = inherited.folder().descriptor();
  if (is_of_whole_run || recording::is_in_use(folder, ".")) recording::mark_unrecorded_process(folder, ".");
}

/// Under the lock. Null if the environment turns this rank off.
std::shared_ptr<session> start(const std::string& folder, const trace_options& options, bool is_of_whole_run) {
  recording::settings chosen = recording::settings::from_environment(folder, options);
  const recording::rank_claim claim(chosen, is_of_whole_run);
  if (!claim.records()) return nullptr;
  static std::once_flag once;
  std::call_once(once, [] {
    register_exit_handler();
    pthread_atfork(nullptr, nullptr, start_afresh_in_child);
  });
  state()->active =
      std::make_shared<session>(std::move(chosen), state()->points, is_of_whole_run, register_exit_handler_for_gpu);
  state()->is_of_whole_run = is_of_whole_run;
  detail::may_be_tracing = true;
  return state()->active;
}

/// Null unless KERNELSCOPE_FOLLOW names a run. A forked child does not follow it.
recording::follower* follower() {
  static const pid_t process = getpid();
  static recording::follower* const started = [] {
    const std::string run(environment_value("KERNELSCOPE_FOLLOW"));
    return run.empty() ? nullptr : &recording::start_following(run);
  }();
  return started != nullptr && process == getpid() ? started : nullptr;
}

std::shared_ptr<session> recording_session() {
  const bool follows = follower() != nullptr;
  process_state& process = *state();
  const std::lock_guard lock(process.mutex);
  if (!process.active && process.inherited != nullptr) {
    admit_forked_child(*std::exchange(process.inherited, nullptr), process.is_of_whole_run);
  }
  if (!process.active && !std::exchange(process.has_read_environment, true)) {
    try {
      const std::string folder(environment_value("KERNELSCOPE_TRACE"));
      if (!folder.empty()) start(folder, process.offered, true);
    } catch (const std::exception& failure) {
      recording::report(formatted("{}. This run is NOT traced", failure.what()));
    }
  }
  if (process.active && process.active->is_recording()) return process.active;
  detail::may_be_tracing = follows;
  return nullptr;
}

}  // namespace

bool detail::is_tracing() { return recording_session() != nullptr || follower() != nullptr; }

void detail::offer_rank(int rank, int world_size) {
  const std::lock_guard lock(state()->mutex);
  state()->offered = {.rank = rank, .world_size = world_size};
}

void detail::admit_loss(const std::string& reason) {
  if (const std::shared_ptr<session> active = active_session()) active->admit_loss(reason);
}

void detail::admit_interruption(const std::string& reason) {
  if (const std::shared_ptr<session> active = active_session()) active->admit_interruption(reason);
}

void detail::finish_at_exit() {
  if (const std::shared_ptr<session> active = active_session()) {
    active->finish(patience_at_exit);
    active->report_unseen();
  }
}

void trace(std::string_view name, const tensor_view& tensor, stream on, const trace_details& details,
           source_line where) {
  if (!detail::may_be_tracing) return;
  if (const std::shared_ptr<session> active = recording_session()) active->add(name, tensor, on, details, where);
  if (recording::follower* const following = follower()) following->add(name, tensor, details, where);
}

void trace_step(stream on) {
  if (!detail::may_be_tracing) return;
  if (const std::shared_ptr<session> active = recording_session()) active->begin_step(on);
  if (recording::follower* const following = follower()) following->begin_step();
}

tracer::tracer(const std::string& folder, const trace_options& options) {
  if (folder.empty()) fail("trace", "the folder's name is empty");
  const std::lock_guard lock(state()->mutex);
  if (state()->active) fail("trace", "another trace is being recorded, by a tracer or for KERNELSCOPE_TRACE");
  session_ = start(folder, options, false);
}

trace_outcome tracer::finish() {
  if (session_) session_->mark_seen();
  return end();
}

trace_outcome tracer::end() {
  if (!session_ || !session_->belongs_to_this_process()) return {};
  trace_outcome outcome = session_->finish(patience_at_finish);
  session_->report_unseen();
  const std::lock_guard lock(state()->mutex);
  if (state()->active == session_) {
    state()->active = nullptr;
    detail::may_be_tracing = true;
  }
  return outcome;
}

tracer::~tracer() {
  try {
    if (session_ && session_->belongs_to_this_process() && session_->is_unwinding()) {
      session_->admit_interruption("an exception ended it");
    }
    end();
  } catch (const std::exception& failure) {
    recording::report(failure.what());
  }
}

}  // namespace kernelscope
