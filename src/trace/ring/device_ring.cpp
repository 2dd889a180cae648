#include "trace/ring/device_ring.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <future>
#include <random>
#include <thread>

#include "backend/gpu.hpp"
#include "backend/trace.hpp"
#include "core/format.hpp"

namespace kernelscope::recording {
namespace {

std::uint64_t random_key() {
  std::random_device random;
  return std::uint64_t{random()} << 32 | random();
}

void set_enabled(std::uint64_t enabled) {
  gpu::write_ring_control(offsetof(ring::control, enabled), &enabled, sizeof enabled);
}

std::string turn_off_now(const std::vector<int>& devices) {
  std::string problem;
  for (const int device : devices) {
    try {
      gpu::set_current_device(device);
      gpu::synchronize_device();
      set_enabled(0);
      // Another thread may have replayed a graph in between.
      gpu::synchronize_device();
    } catch (const error& failure) {
      problem = formatted("GPU {} failed while {}", device, failure.what());
    }
  }
  return problem;
}

}  // namespace

device_ring::device_ring(int device, const settings& chosen, std::int64_t direct_steps)
    : device_(device), key_(random_key()), bytes_(sizeof(ring::mailbox) + chosen.ring_bytes + ring::overhang) {
  const device_guard scope(device);
  gpu::load_trace_kernels();

  void* memory = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail("trace", "no memory for a ring of {} bytes", chosen.ring_bytes);
  // After a fork, copy-on-write could leave this process with other pages than the GPU has.
  madvise(memory, bytes_, MADV_DONTFORK);
  madvise(memory, bytes_, MADV_HUGEPAGE);
  void* on_device = nullptr;
  try {
    on_device = gpu::pin(memory, bytes_);
  } catch (const error&) {
    // Some platforms pin only memory of their own.
    munmap(memory, bytes_);
    on_device = memory = gpu::allocate(gpu::memory_kind::pinned, bytes_);
    from_driver_ = true;
  }
  memory_ = new (memory) ring::mailbox{};

  ring::control state{};
  state.memory = static_cast<ring::mailbox*>(on_device);
  state.capacity = chosen.ring_bytes;
  state.key = key_;
  std::tie(state.first_step, state.last_step) = chosen.steps.hull();
  state.direct_steps = direct_steps;
  state.limit = chosen.limit;
  gpu::write_ring_control(0, &state, sizeof state);
  set_enabled(1);
}

void device_ring::release() {
  const device_guard scope(device_);
  if (from_driver_) return gpu::release(gpu::memory_kind::pinned, memory_);
  gpu::unpin(memory_);
  munmap(memory_, bytes_);
}

std::string turn_off(const std::vector<int>& devices, std::chrono::seconds patience,
                     const std::function<std::uint64_t()>& progress) {
  if (devices.empty()) return "";
  std::packaged_task<std::string()> task([devices] { return turn_off_now(devices); });
  std::future<std::string> problem = task.get_future();
  std::thread waiter(std::move(task));
  for (std::uint64_t seen = progress(); problem.wait_for(patience) != std::future_status::ready;) {
    if (std::exchange(seen, progress()) != progress()) continue;
    waiter.detach();
    return formatted("the GPU was still busy after {} s without a trace point", patience.count());
  }
  waiter.join();
  return problem.get();
}

}  // namespace kernelscope::recording
