#pragma once

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <map>
#include <mutex>
#include <optional>

#include "backend/gpu.hpp"
#include "trace/record/writer.hpp"
#include "trace/ring/device_ring.hpp"

namespace kernelscope::recording {

/// One trace, from its first file to its last: it sends each trace point to the host's queue or to a GPU. For any
/// thread.
class session {
 public:
  /// Throws if the folder cannot be had. `on_gpu_start` is called once a GPU's runtime is certainly up.
  session(settings chosen, point_table& points, bool reports_at_once, std::function<void()> on_gpu_start);

  bool is_recording() const { return !finishing_ && writer_.is_open(); }
  /// False in a forked child, which may call nothing else but `folder`.
  bool belongs_to_this_process() const { return process_ == getpid(); }

  const rank_folder& folder() const { return writer_.folder(); }

  void add(std::string_view name, const tensor_view& tensor, stream on, const trace_details& details,
           source_line where);
  void begin_step(stream on);
  void admit_loss(const std::string& reason) { troubles_.lose(1, reason); }
  /// The trace will say that it was cut short. That is no warning, as the program knows.
  void admit_interruption(const std::string& reason);
  /// Whether an exception that was thrown since the start is unwinding this thread's stack.
  bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_at_start_; }

  /// Later calls give the same outcome. `patience` is as for `turn_off`.
  trace_outcome finish(std::chrono::seconds patience);

  /// Writes the warnings that nobody has seen to standard error. Only after `finish`.
  void report_unseen();
  void mark_seen() { reported_ = true; }

 private:
  void add_from_host(std::shared_ptr<const point> origin, const tensor_view& tensor, const row_count& valid);
  void copy_values(const tensor_view& tensor, record& next);
  void add_from_device(std::shared_ptr<const point> origin, const tensor_view& tensor, gpu::location where, stream on,
                       const row_count& valid);
  /// For a context of the caller's own making. The ring is known only to the kernels of the primary one.
  void add_by_copy(std::shared_ptr<const point> origin, const tensor_view& tensor, stream on, const row_count& valid);
  /// Opens the current device's ring if this is its first use. False if the trace has ended.
  bool prepare(int device, bool for_graph);
  void reopen_graph_devices();

  const pid_t process_ = getpid();
  const int exceptions_at_start_ = std::uncaught_exceptions();
  const settings chosen_;
  point_table& points_;
  const std::function<void()> on_gpu_start_;
  troubles troubles_;
  std::atomic<std::int64_t> direct_steps_ = 0;
  std::atomic<bool> finishing_ = false, reported_ = false, reported_stop_ = false;

  /// Held across driver calls, and never taken by the writer.
  std::mutex devices_mutex_;
  std::map<int, device_ring> devices_;
  /// Why a device has no ring. Trying again at each point would be slow.
  std::map<int, std::string> failed_devices_;
  std::string interruption_;
  std::optional<trace_outcome> outcome_;
  writer writer_;
};

/// One line on standard error, in one write and without a lock.
void report(const std::string& text);

}  // namespace kernelscope::recording
