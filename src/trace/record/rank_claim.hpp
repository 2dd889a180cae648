#pragma once

#include <optional>
#include <string>

#include "trace/record/settings.hpp"

// Which folder of a trace a process gets, among those of other processes and of earlier runs.

namespace kernelscope::recording {

/// Whether a process is recording into a rank's folder. The path is relative to the descriptor `parent`.
bool is_in_use(int parent, const std::string& folder);

/// Makes the trace say that it lacks a process.
void mark_unrecorded_process(int parent, const std::string& folder);

[[noreturn]] void refuse_taken_rank(const std::string& folder);

/// For `settings::overwrite`: deletes this rank's earlier folder, and those of ranks that this run does not have.
/// Returns the time that the last file of its own folder stated; empty if there was none.
std::string remove_earlier_trace(const settings& chosen);

/// Keeps other processes from choosing a place in the trace, until it is destroyed.
class trace_lock {
 public:
  explicit trace_lock(const std::string& trace);
  ~trace_lock();
  trace_lock(const trace_lock&) = delete;
  trace_lock& operator=(const trace_lock&) = delete;

 private:
  int descriptor_ = -1;
};

/// It must last until the rank's folder has been made.
class rank_claim {
 public:
  /// Moves `chosen` to a free place, or clears its place if it overwrites. Throws if that would join another run's
  /// trace. `is_of_whole_run` says that KERNELSCOPE_TRACE starts the trace, so that other processes may want the same
  /// rank.
  rank_claim(settings& chosen, bool is_of_whole_run);

  /// False if the environment turns this rank off.
  bool records() const { return records_; }

 private:
  const bool records_;
  std::optional<trace_lock> lock_;
};

}  // namespace kernelscope::recording
