#include "backend/contexts.hpp"
#include "backend/device_query.hpp"
#include "backend/gpu.hpp"
#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope {

void gpu::require_a_device(const char* operation) {
  if (count_devices() == 0) throw error(operation, unavailable_reason());
}

void gpu::require_device(const char* operation, int index) {
  require_a_device(operation);
  if (index < 0 || index >= count_devices()) {
    fail(operation, "there is no device {}; this process sees {}", index, counted(count_devices(), "device"));
  }
}

device_guard::device_guard(int index) {
  try {
    previous_ = gpu::enter_device(index);
  } catch (const error&) {
    // Every trace point makes a guard, so the index is looked at only after a failure.
    gpu::require_device("device_guard", index);
    throw;
  }
}

device_guard::~device_guard() { gpu::leave_device(previous_); }

}  // namespace kernelscope
