#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "backend/ring/protocol.hpp"
#include "trace/record/settings.hpp"

namespace kernelscope::recording {

/// One GPU's ring, for one trace. All of this calls the driver, so the writer thread must have no part in it.
class device_ring {
 public:
  /// Turns the device's trace kernels on.
  device_ring(int device, const settings& chosen, std::int64_t direct_steps);
  device_ring(const device_ring&) = delete;
  device_ring& operator=(const device_ring&) = delete;

  /// Only once `turn_off` has succeeded. Otherwise a kernel may still write to the memory, so it is never freed.
  void release();

  ring::mailbox& memory() const { return *memory_; }
  std::uint64_t key() const { return key_; }

 private:
  int device_;
  std::uint64_t key_;
  std::size_t bytes_;
  ring::mailbox* memory_ = nullptr;
  bool from_driver_ = false;
};

/// Waits for the devices' work and turns their trace kernels off. Returns what went wrong, or nothing. A kernel that
/// never ends must not hang the program, so this gives up once `progress` has stood still for `patience`.
std::string turn_off(const std::vector<int>& devices, std::chrono::seconds patience,
                     const std::function<std::uint64_t()>& progress);

}  // namespace kernelscope::recording
