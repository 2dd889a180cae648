#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <thread>

#include "binding.hpp"
#include "core/format.hpp"
#include "report/progress.hpp"

namespace kernelscope::python {

/// What a job and its caller share. The job may outlive the call.
struct job_control {
  std::atomic<bool> must_stop = false;
  std::optional<progress_bar> bar;

  void report(std::string_view stage, std::int64_t done, std::int64_t total) {
    if (must_stop) fail(std::string(stage), "interrupted");
    if (bar) bar->update(stage, done, total);
  }
};

/// Runs `job(progress)` on another thread, while this one lets go of the GIL and answers signals. What a handler raises
/// is raised here, and the job ends when it next calls `progress`. So it must own all that it uses.
template <class Job>
auto interruptible(bool shows_bar, Job job) {
  constexpr std::chrono::milliseconds between_signal_checks(50);
  // A job that takes longer to stop, as in the middle of parsing one large file, is left to do so by itself.
  constexpr std::chrono::milliseconds time_to_stop(500);
  const auto control = std::make_shared<job_control>();
  if (shows_bar) control->bar.emplace();
  std::packaged_task task([control, job = std::move(job)] {
    return job([&control](std::string_view stage, std::int64_t done, std::int64_t total) {
      control->report(stage, done, total);
    });
  });
  auto result = task.get_future();
  std::thread(std::move(task)).detach();

  const auto ends_within = [&](std::chrono::milliseconds time) {
    return without_gil([&] { return result.wait_for(time) == std::future_status::ready; });
  };
  while (!control->must_stop && !ends_within(between_signal_checks)) control->must_stop = PyErr_CheckSignals() != 0;
  if (control->bar) control->bar->close();
  if (!control->must_stop) return result.get();
  ends_within(time_to_stop);
  throw nb::python_error();
}

}  // namespace kernelscope::python
