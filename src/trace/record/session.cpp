#include "trace/record/session.hpp"

#include <cstddef>

#include "backend/contexts.hpp"
#include "backend/cpu/gather.hpp"
#include "backend/placement.hpp"
#include "backend/trace.hpp"
#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/buffer.hpp"

namespace kernelscope::recording {
namespace {

constexpr const char* needs_primary_context = "graphs are traced only in a GPU's primary context and its green ones";

/// For a count that the host can read.
std::int64_t rows_now(const row_count& valid, const point& origin) {
  if (!valid.is_declared()) return origin.rows();
  if (valid.address() == nullptr) return valid.count();
  return valid.bytes() == 8 ? *static_cast<const std::int64_t*>(valid.address())
                            : *static_cast<const std::int32_t*>(valid.address());
}

gpu::memory_kind memory_of(const row_count& valid) {
  return valid.address() == nullptr ? gpu::memory_kind::pageable : gpu::locate(valid.address()).kind;
}

/// A bad argument, which is the caller's to hear of. Other failures are the trace's.
class misuse : public error {
 public:
  misuse(const point& origin, const char* cause) : error("trace", formatted("\"{}\" {}", origin.name, cause)) {}
};

}  // namespace

void report(const std::string& text) {
  const std::string line = "kernelscope: " + text + '\n';
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, line.data(), line.size());
}

session::session(settings chosen, point_table& points, bool reports_at_once, std::function<void()> on_gpu_start)
    : chosen_(std::move(chosen)),
      points_(points),
      on_gpu_start_(std::move(on_gpu_start)),
      writer_(chosen_, points, troubles_, [this, reports_at_once](const std::string& reason) {
        // `record` reads the trace only once its command has ended, which a server never does.
        if (!reports_at_once && !chosen_.is_shared) return;
        reported_stop_ = true;
        report(formatted("the trace in {} ends early: {}", printable(chosen_.folder), reason));
      }) {
  if (const auto wanted = chosen_.stated.find(io::trace_metadata::wanted_rank); wanted != chosen_.stated.end()) {
    troubles_.note(
        formatted("rank {} was taken by another process, so this one is rank {}. Another run may number "
                  "them differently: set RANK in each",
                  wanted->second, chosen_.place.rank));
  }
  reopen_graph_devices();
}

void session::reopen_graph_devices() {
  for (const int device : points_.graph_devices()) {
    try {
      const device_guard scope(device);
      // A replay that is under way would be recorded from its middle.
      gpu::synchronize_device();
      prepare(device, false);
    } catch (const error& failure) {
      troubles_.note(formatted("graphs on GPU {} are not recorded: {}", device, failure.what()));
    }
  }
}

bool session::prepare(int device, bool for_graph) {
  const std::lock_guard lock(devices_mutex_);
  if (outcome_) return false;
  if (const auto failed = failed_devices_.find(device); failed != failed_devices_.end()) {
    throw std::runtime_error(failed->second);
  }
  if (!devices_.contains(device)) {
    try {
      const device_ring& ring = devices_.try_emplace(device, device, chosen_, direct_steps_).first->second;
      writer_.read_from(ring.memory(), ring.key());
    } catch (const error& failure) {
      failed_devices_[device] = failure.what();
      throw;
    }
    on_gpu_start_();
  }
  // Until a device has a graph, it is not told of steps.
  if (for_graph && points_.add_graph_device(device)) {
    const std::int64_t steps = direct_steps_;
    gpu::write_ring_control(offsetof(ring::control, direct_steps), &steps, sizeof steps);
  }
  return true;
}

void session::add(std::string_view name, const tensor_view& tensor, stream on, const trace_details& details,
                  source_line where) {
  if (!chosen_.records(name, details.op)) return;
  const std::shared_ptr<const point> origin = describe_point(name, tensor, details, where);
  try {
    const gpu::location place = locate(tensor);
    if (place.kind == gpu::memory_kind::pageable) {
      // Without a stream, the host's trace points would hold up the GPU for tensors that it never saw.
      if (on.handle() != nullptr) wait_for_pageable(tensor, on);
      add_from_host(origin, tensor, details.valid_rows);
    } else {
      add_from_device(origin, tensor, place, on, details.valid_rows);
    }
  } catch (const misuse&) {
    throw;
  } catch (const std::exception& failure) {
    troubles_.lose(1, formatted("{} was not recorded: {}", origin->name, failure.what()));
  }
}

void session::add_from_host(std::shared_ptr<const point> origin, const tensor_view& tensor, const row_count& valid) {
  record next{std::move(origin), direct_steps_ - 1 + (points_.graphs_begin_steps ? writer_.replayed_steps() : 0)};
  if (!chosen_.steps.contains(next.step)) return;
  const bool count_on_device = memory_of(valid) == gpu::memory_kind::device;
  if (count_on_device && tensor.size() > 0) {
    throw misuse(*next.origin, "is in host memory, so its count of valid rows cannot be in device memory");
  }
  next.stated_rows = count_on_device ? next.origin->rows() : rows_now(valid, *next.origin);
  if (chosen_.watch) next.digest = digest_of(tensor, next.stated_rows);
  if (!next.digest || next.digest->raises_alarm(is_floating(tensor.type()), chosen_.limit)) copy_values(tensor, next);
  writer_.add_from_host(std::move(next));
}

void session::copy_values(const tensor_view& tensor, record& next) {
  const layout source = collapse(tensor);
  const std::uint64_t bytes = next.origin->bytes();
  const bool is_as_stored = source.is_contiguous() && source.bit_offset == 0 && source.size * source.bits % 8 == 0;
  if (is_as_stored) next.file = writer_.store().create(bytes, next.origin->text_bytes());
  if (next.file) {
    stripe_queue stripes(writer_.store().pool());
    stripes.add(0, *next.file, {0, source.data, bytes});
    stripes.write_all();
    next.file->close();
    return;
  }
  if (!next.allocate()) throw std::runtime_error(formatted("no memory for a copy of {} bytes", bytes));
  cpu::gather(source, 0, tensor.size(), next.values.get());
}

void session::add_from_device(std::shared_ptr<const point> origin, const tensor_view& tensor, gpu::location where,
                              stream on, const row_count& valid) {
  const int device = where.device;
  const device_guard scope(device);
  if (!gpu::is_of_primary_context(on)) return add_by_copy(std::move(origin), tensor, on, valid);
  ring::job work{.source = collapse(tensor),
                 .bytes = origin->bytes(),
                 .direct_steps = direct_steps_,
                 .in_graph = gpu::is_capturing(on),
                 .is_floating = is_floating(origin->type),
                 .rows = origin->rows(),
                 .row_size = origin->row_size()};
  if (!work.in_graph && !points_.graphs_begin_steps && !chosen_.steps.contains(work.direct_steps - 1)) return;
  if (memory_of(valid) != gpu::memory_kind::pageable) {
    work.count = valid.address();
    work.count_is_wide = valid.bytes() == 8;
  } else if (work.in_graph && valid.address() != nullptr) {
    throw misuse(*origin, "is in a graph, so its count of valid rows must be a value, or in device or pinned memory");
  } else {
    work.valid_rows = rows_now(valid, *origin);
  }
  if (!prepare(device, work.in_graph)) return;

  work.point = work.in_graph ? points_.keep(std::move(origin), device) : points_.expect(std::move(origin));
  try {
    if (work.in_graph) gpu::when_graph_is_gone(on, [&points = points_, number = work.point] { points.retire(number); });
    (chosen_.watch ? gpu::enqueue_digest : gpu::enqueue_snapshot)(work, on);
  } catch (const error&) {
    points_.settle(work.point);
    throw;
  }
}

void session::add_by_copy(std::shared_ptr<const point> origin, const tensor_view& tensor, stream on,
                          const row_count& valid) {
  if (gpu::is_capturing(on)) throw std::runtime_error(needs_primary_context);
  const buffer copy(memory::host, tensor, {}, on);
  if (memory_of(valid) != gpu::memory_kind::device) return add_from_host(std::move(origin), copy, valid);
  std::int64_t wide = 0;
  std::int32_t narrow = 0;
  gpu::copy(valid.bytes() == 8 ? static_cast<void*>(&wide) : &narrow, valid.address(), valid.bytes(), on);
  gpu::synchronize(on);
  add_from_host(std::move(origin), copy, valid.bytes() == 8 ? wide : narrow);
}

void session::begin_step(stream on) {
  const std::set<int> graph_devices = points_.graph_devices();
  bool is_counted = false;
  try {
    // The null stream cannot be captured, and asking would start the driver in a program that has no use for it.
    if (on.handle() != nullptr && gpu::is_capturing(on)) {
      is_counted = true;
      if (!gpu::is_of_primary_context(on)) throw std::runtime_error(needs_primary_context);
      points_.graphs_begin_steps = true;
      if (prepare(gpu::current_device(), true)) gpu::enqueue_replayed_step(on);
      return;
    }
    is_counted = true;
    const std::int64_t steps = ++direct_steps_;
    if (!graph_devices.empty() && graph_devices.contains(gpu::current_device())) gpu::enqueue_direct_steps(steps, on);
  } catch (const std::exception& failure) {
    if (!is_counted) ++direct_steps_;
    troubles_.note(formatted("the GPU was not told of a step: {}", failure.what()));
  }
}

void session::admit_interruption(const std::string& reason) {
  const std::lock_guard lock(devices_mutex_);
  if (!outcome_ && interruption_.empty()) interruption_ = printable(reason.substr(0, troubles::longest_note));
}

trace_outcome session::finish(std::chrono::seconds patience) {
  finishing_ = true;
  const std::lock_guard lock(devices_mutex_);
  if (outcome_) return *outcome_;
  std::vector<int> devices;
  devices.reserve(devices_.size());
  for (const auto& entry : devices_) devices.push_back(entry.first);
  const std::string problem = turn_off(devices, patience, [this] { return writer_.progress(); });
  if (chosen_.stated.contains(io::trace_metadata::steps) && direct_steps_ == 0 && !points_.graphs_begin_steps) {
    troubles_.note("KERNELSCOPE_TRACE_STEPS chooses steps, but the program began none: call trace_step");
  }
  const archive& files = writer_.finish(problem, interruption_);
  for (auto& [device, ring] : devices_) {
    if (problem.empty()) {
      ring.release();
    } else {
      points_.add_graph_device(device);  // So that the next trace waits for its kernels first.
    }
  }

  outcome_ = {files.recorded(), {}};
  const auto warn = [&](const std::string& text) {
    outcome_->warnings.push_back(formatted("the trace in {} {}", printable(chosen_.folder), text));
  };
  if (!files.reason().empty() && files.reason() != interruption_ && !reported_stop_)
    warn("ends early: " + files.reason());
  if (troubles_.lost() > 0) warn("lost " + counted(troubles_.lost(), "tensor"));
  if (files.recorded() == 0 && files.reason().empty()) warn("is empty: nothing was recorded");
  for (const std::string& note : troubles_.notes()) outcome_->warnings.push_back(note);
  return *outcome_;
}

void session::report_unseen() {
  if (reported_.exchange(true)) return;
  for (const std::string& warning : outcome_->warnings) report(warning);
}

}  // namespace kernelscope::recording
