#include <optional>

#include "backend/gpu.hpp"
#include "backend/gpu/vendor.hpp"
#include "core/format.hpp"

namespace kernelscope::gpu {
namespace {

#if defined(KS_BACKEND_HIP)
constexpr status no_code_for_device = hipErrorNoBinaryForGpu;
status allocate_pinned(void** pointer, std::size_t bytes) {
  return hipHostMalloc(pointer, bytes, hipHostMallocMapped | hipHostMallocPortable | hipHostMallocCoherent);
}
status free_pinned(void* pointer) { return hipHostFree(pointer); }
constexpr auto multiprocessor_attribute = hipDeviceAttributeMultiprocessorCount;
#else
constexpr status no_code_for_device = cudaErrorNoKernelImageForDevice;
status allocate_pinned(void** pointer, std::size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocMapped | cudaHostAllocPortable);
}
status free_pinned(void* pointer) { return cudaFreeHost(pointer); }
constexpr auto multiprocessor_attribute = cudaDevAttrMultiProcessorCount;
#endif

std::string describe(status result) {
  static_cast<void>(KS_GPU(GetLastError)());  // Otherwise the next launch would be blamed for it too.
  std::string text = formatted("{} ({})", KS_GPU(GetErrorName)(result), KS_GPU(GetErrorString)(result));
  if (result == no_code_for_device) {
    text += ". This build of kernelscope has no code for this GPU: rebuild it for the card's architecture";
  }
  return text;
}

}  // namespace

void check(status result, const char* action) {
  if (result != KS_GPU(Success)) throw error(action, describe(result));
}

void relaxed_capture::exchange() {
#if !defined(KS_BACKEND_HIP) || HIP_VERSION >= 50300000
  static_cast<void>(KS_GPU(ThreadExchangeStreamCaptureMode)(&mode_));
#else
  static_cast<void>(mode_);
#endif
}

std::string unavailable_reason() {
  int count = 0;
  const status result = KS_GPU(GetDeviceCount)(&count);
  if (result == KS_GPU(ErrorInsufficientDriver)) return "no GPU driver, or one that is too old: " + describe(result);
  if (result != KS_GPU(Success)) return "no usable GPU: " + describe(result);
  return count > 0 ? "" : "the driver lists no GPU";
}

int current_device() {
  int device = 0;
  check(KS_GPU(GetDevice)(&device), "asking for the current device");
  return device;
}

void set_current_device(int device) {
  const status result = KS_GPU(SetDevice)(device);
  if (result != KS_GPU(Success)) check(result, formatted("selecting device {}", device).c_str());
}

int multiprocessor_count() {
  int count = 0;
  check(KS_GPU(DeviceGetAttribute)(&count, multiprocessor_attribute, current_device()), "counting multiprocessors");
  return count;
}

void* allocate(memory_kind kind, std::size_t bytes) {
  const bool pinned = kind == memory_kind::pinned;
  std::optional<borrowed_context> borrowed;
  if (pinned) borrowed.emplace();
  const relaxed_capture relaxed;
  void* pointer = nullptr;
  const status result = pinned ? allocate_pinned(&pointer, bytes) : KS_GPU(Malloc)(&pointer, bytes);
  check(result, formatted("allocating {} bytes of {} memory", bytes, pinned ? "pinned" : "device").c_str());
  return pointer;
}

void release(memory_kind kind, void* pointer) noexcept {
  const borrowed_context borrowed;
  const relaxed_capture relaxed;
  static_cast<void>(kind == memory_kind::pinned ? free_pinned(pointer) : KS_GPU(Free)(pointer));
  static_cast<void>(KS_GPU(GetLastError)());
}

void copy(void* destination, const void* source, std::size_t bytes, stream on) {
  check(KS_GPU(MemcpyAsync)(destination, source, bytes, KS_GPU(MemcpyDefault), native(on)), "copying memory");
}

void synchronize(stream on) {
  const borrowed_context borrowed;
  const relaxed_capture relaxed;
  check(KS_GPU(StreamSynchronize)(native(on)), "waiting for the stream");
}

bool is_capturing(stream on) {
  const borrowed_context borrowed;
  auto state = KS_GPU(StreamCaptureStatusNone);
  check(KS_GPU(StreamIsCapturing)(native(on), &state), "asking whether the stream is being captured");
  return state != KS_GPU(StreamCaptureStatusNone);
}

}  // namespace kernelscope::gpu
