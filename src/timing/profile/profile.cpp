#include "kernelscope/profile.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <mutex>
#include <optional>
#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"
#include "timing/profile/assemble.hpp"

namespace kernelscope {
namespace {

using profiling::thread_log;

/// A thread that ends hands its log on, so memory follows the most threads at one time.
struct registry {
  std::mutex mutex;
  std::deque<thread_log> logs;
  std::vector<thread_log*> unused;
  /// The first section that a thread left open when it ended.
  std::optional<std::string> abandoned;
  /// Held while collecting or resetting. `mutex` is not, so a new thread never waits for a stream.
  std::mutex reading;

  std::vector<thread_log*> all() {
    const std::lock_guard lock(mutex);
    std::vector<thread_log*> pointers;
    pointers.reserve(logs.size());
    for (thread_log& log : logs) pointers.push_back(&log);
    return pointers;
  }
};

registry& the_registry() {
  static registry& instance = *new registry;  // Never destroyed: threads and the GPU runtime end in any order.
  return instance;
}

thread_local thread_log* current_log = nullptr;

struct log_return {
  ~log_return() {
    const std::vector<std::string> never_stopped = current_log->detach();
    registry& shared = the_registry();
    const std::lock_guard lock(shared.mutex);
    if (!never_stopped.empty() && !shared.abandoned) shared.abandoned = never_stopped.front();
    shared.unused.push_back(std::exchange(current_log, nullptr));
  }
};

thread_log& borrow_log() {
  registry& shared = the_registry();
  {
    const std::lock_guard lock(shared.mutex);
    if (shared.unused.empty()) shared.unused.push_back(&shared.logs.emplace_back());
    current_log = shared.unused.back();
    shared.unused.pop_back();
  }
  current_log->attach(static_cast<std::uint64_t>(syscall(SYS_gettid)));
  thread_local const log_return at_thread_end;
  return *current_log;
}

thread_log& this_thread_log() { return current_log != nullptr ? *current_log : borrow_log(); }

void require_balance() {
  registry& shared = the_registry();
  {
    const std::lock_guard lock(shared.mutex);
    // Said once: nobody can stop that section now, and the rest of the profile must stay within reach.
    if (const auto name = std::exchange(shared.abandoned, std::nullopt)) {
      fail("collect_profile", "a thread started \"{}\" and ended without stopping it", printable(*name));
    }
  }
  if (current_log == nullptr) return;
  if (const std::vector<std::string> names = current_log->open_by_name(); !names.empty()) {
    fail("collect_profile", "\"{}\" was started and not stopped", printable(names.front()));
  }
}

}  // namespace

profile_scope::profile_scope(std::string_view name, const work& done)
    : log_(&this_thread_log()), section_(log_->open(name, done, nullptr, false)) {}

profile_scope::profile_scope(std::string_view name, const work& done, stream on)
    : log_(&this_thread_log()), section_(log_->open(name, done, &on, false)) {}

profile_scope::~profile_scope() { log_->close_scope(section_); }

void profile_start(std::string_view name, const work& done) { this_thread_log().open(name, done, nullptr, true); }

void profile_start(std::string_view name, const work& done, stream on) {
  this_thread_log().open(name, done, &on, true);
}

void profile_stop(std::string_view name) { this_thread_log().close_by_name(name); }

profile_report collect_profile() {
  require_balance();
  const std::lock_guard lock(the_registry().reading);
  profiling::merged_logs all;
  for (thread_log* log : the_registry().all()) log->add_to(all);
  return profiling::assemble(std::move(all));
}

void reset_profile() {
  registry& shared = the_registry();
  const std::lock_guard reading(shared.reading);
  for (thread_log* log : shared.all()) log->reset();
  const std::lock_guard lock(shared.mutex);
  shared.abandoned.reset();
}

}  // namespace kernelscope
