#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "kernelscope/stream.hpp"
#include "kernelscope/view.hpp"
#include "kernelscope/work.hpp"

// One profile for the process, which all threads add to. With a stream, a section is timed on that stream, on the
// current device, and nothing waits for it. Without one it is timed on the CPU.

namespace kernelscope {

namespace profiling {
class thread_log;
}

/// What `KS_PROFILE` declares.
class [[nodiscard]] profile_scope {
 public:
  explicit profile_scope(std::string_view name, const work& done = {});
  profile_scope(std::string_view name, const work& done, stream on);
  profile_scope(std::string_view name, stream on) : profile_scope(name, work{}, on) {}
  ~profile_scope();
  profile_scope(const profile_scope&) = delete;
  profile_scope& operator=(const profile_scope&) = delete;

 private:
  profiling::thread_log* log_;
  std::uint64_t section_;
};

/// For a section that is no C++ scope. Sections may overlap. Throws if this thread has the name open already.
void profile_start(std::string_view name, const work& done = {});
void profile_start(std::string_view name, const work& done, stream on);
inline void profile_start(std::string_view name, stream on) { profile_start(name, work{}, on); }

/// Throws unless this thread has the name open.
void profile_stop(std::string_view name);

/// All calls of one name, inside one parent, on one device. Times are in seconds, and include those of nested rows.
struct profile_row {
  std::string name;
  /// The parent is the nearest row before this one with a lower depth.
  int depth = 0;
  device where;
  /// Those that were timed. The other fields cover only these.
  std::int64_t calls = 0;
  /// Those that were not, as during a graph capture. A warning gives the cause.
  std::int64_t untimed_calls = 0;
  double total = 0;
  /// Within 1.6%.
  double p99 = 0;
  double flops = 0;
  double bytes = 0;
};

/// One call. A section on a stream has two: one for the thread that enqueued it and one for the stream.
struct profile_span {
  /// An index into `rows`.
  std::size_t row = 0;
  device where;
  /// The system's number for the thread, or the stream's handle.
  std::uint64_t track = 0;
  /// Of `std::chrono::steady_clock`.
  std::int64_t start_ns = 0, end_ns = 0;
};

struct profile_report {
  std::vector<profile_row> rows;
  /// The latest 65,536 of each thread. `dropped_spans` counts the earlier ones, which the rows still cover.
  std::vector<profile_span> spans;
  std::int64_t dropped_spans = 0;
  std::vector<std::string> warnings;
};

/// Everything since the last reset. Waits for the sections that streams have yet to finish. Throws if this thread, or
/// one that has ended, started a section by name and did not stop it.
profile_report collect_profile();

/// Forgets what was recorded, and frees the profiler's GPU events. Open sections carry on.
void reset_profile();

/// The table.
std::string to_string(const profile_report& profile);

/// Writes the spans as Chrome trace events, which Perfetto opens.
void save_timeline(const profile_report& profile, const std::string& path);

}  // namespace kernelscope

// KS_PROFILE(name[, work][, stream]) times the rest of the enclosing scope. With KS_NO_PROFILE defined, the three
// macros evaluate nothing and leave no code.
#if defined(KS_NO_PROFILE)
#define KS_DETAIL_UNEVALUATED(...) static_cast<void>(sizeof(decltype(__VA_ARGS__)*))
#define KS_PROFILE(...) KS_DETAIL_UNEVALUATED(::kernelscope::profile_scope(__VA_ARGS__))
#define KS_PROFILE_START(...) KS_DETAIL_UNEVALUATED(::kernelscope::profile_start(__VA_ARGS__))
#define KS_PROFILE_STOP(name) KS_DETAIL_UNEVALUATED(::kernelscope::profile_stop(name))
#else
#define KS_DETAIL_PROFILE_PASTE(line) ks_profile_scope_##line
#define KS_DETAIL_PROFILE_NAME(line) KS_DETAIL_PROFILE_PASTE(line)
#define KS_PROFILE(...) \
  const ::kernelscope::profile_scope KS_DETAIL_PROFILE_NAME(__LINE__) { __VA_ARGS__ }
#define KS_PROFILE_START(...) ::kernelscope::profile_start(__VA_ARGS__)
#define KS_PROFILE_STOP(name) ::kernelscope::profile_stop(name)
#endif
