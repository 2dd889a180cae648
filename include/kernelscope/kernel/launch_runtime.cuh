#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

#include "kernelscope/check.hpp"
#include "kernelscope/kernel/launch_config.hpp"
#include "kernelscope/kernel/vendor.cuh"

// The part of a launch that does not depend on the kernel's type.

namespace kernelscope::detail {

using gpu_status = KS_DETAIL_GPU(Error_t);
inline constexpr gpu_status gpu_success = KS_DETAIL_GPU(Success);

#if defined(__HIP__)
#define KS_DETAIL_ATTRIBUTE(name) hipDeviceAttribute##name
inline constexpr auto shared_bytes_attribute = hipDeviceAttributeMaxSharedMemoryPerBlock;
#else
#define KS_DETAIL_ATTRIBUTE(name) cudaDevAttr##name
inline constexpr auto shared_bytes_attribute = cudaDevAttrMaxSharedMemoryPerBlockOptin;
#endif

inline KS_DETAIL_GPU(Stream_t) native_stream(stream on) { return static_cast<KS_DETAIL_GPU(Stream_t)>(on.handle()); }

/// Asked at every use, as the current device can change.
inline gpu_status query_limits(const void* kernel, launch_limits& limits) {
  int device = 0;
  KS_DETAIL_GPU(FuncAttributes) function{};
  gpu_status status = KS_DETAIL_GPU(GetDevice)(&device);
  if (status == gpu_success) status = KS_DETAIL_GPU(FuncGetAttributes)(&function, kernel);
  const auto ask = [&](auto attribute) {
    int value = 0;
    if (status == gpu_success) status = KS_DETAIL_GPU(DeviceGetAttribute)(&value, attribute, device);
    return value;
  };
  limits.grid = {ask(KS_DETAIL_ATTRIBUTE(MaxGridDimX)), ask(KS_DETAIL_ATTRIBUTE(MaxGridDimY)),
                 ask(KS_DETAIL_ATTRIBUTE(MaxGridDimZ))};
  limits.block = {ask(KS_DETAIL_ATTRIBUTE(MaxBlockDimX)), ask(KS_DETAIL_ATTRIBUTE(MaxBlockDimY)),
                  ask(KS_DETAIL_ATTRIBUTE(MaxBlockDimZ))};
  limits.device_threads = ask(KS_DETAIL_ATTRIBUTE(MaxThreadsPerBlock));
  limits.kernel_threads = function.maxThreadsPerBlock;
  limits.kernel_registers = function.numRegs;
  limits.device_shared_bytes = ask(shared_bytes_attribute);
  limits.static_shared_bytes = function.sharedSizeBytes;
  return status;
}

#undef KS_DETAIL_ATTRIBUTE

/// After a fault the runtime no longer answers, so ask before.
inline std::string kernel_name([[maybe_unused]] const void* kernel) {
#if !defined(__HIP__) && CUDART_VERSION >= 12030
  const char* name = nullptr;
  if (cudaFuncGetName(&name, kernel) == cudaSuccess && name != nullptr) return demangled(name);
  static_cast<void>(cudaGetLastError());
#endif
  return "a kernel";
}

inline std::string describe(gpu_status status) { return status_traits<gpu_status>::describe(status); }

[[noreturn]] __attribute__((noinline, cold)) inline void fail_launch(const void* kernel, const launch_request& request,
                                                                     const std::string& cause) {
  fail_at("launching " + kernel_name(kernel), cause, request.file, request.line);
}

/// The runtime says only "invalid argument", so the limits are looked up, but not until a launch has failed.
[[noreturn]] __attribute__((noinline, cold)) inline void fail_launch(const void* kernel, const launch_request& request,
                                                                     gpu_status status) {
  launch_limits limits;
  const gpu_status query = query_limits(kernel, limits);
  const std::string limit = query == gpu_success ? broken_limit(request, limits) : "";
  const std::string cause = describe(query == gpu_success ? status : query);
  fail_launch(kernel, request, limit.empty() ? cause : limit);
}

/// Raises the kernel's limit to all that the device has. Raising it only to `bytes` would race with other threads.
inline gpu_status allow_shared_bytes([[maybe_unused]] const void* kernel, [[maybe_unused]] std::size_t bytes) {
#if defined(__HIP__)
  return gpu_success;
#else
  if (bytes == 0) return gpu_success;
  // Static shared memory counts against the default 48 KiB too, so no smaller size is known to be safe.
  cudaFuncAttributes function{};
  gpu_status status = cudaFuncGetAttributes(&function, kernel);
  if (status != gpu_success || bytes <= static_cast<std::size_t>(function.maxDynamicSharedSizeBytes)) return status;
  launch_limits limits;
  if (status = query_limits(kernel, limits); status != gpu_success) return status;
  const std::size_t most = limits.device_shared_bytes - limits.static_shared_bytes;
  if (bytes > most) return cudaErrorInvalidValue;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(most));
#endif
}

inline bool syncs_launches() {
  static const bool on = [] {
    const char* text = std::getenv("KERNELSCOPE_SYNC_LAUNCHES");
    const std::string value = text != nullptr ? text : "";
    if (value.empty() || value == "0" || value == "1") return value == "1";
    throw error("KERNELSCOPE_SYNC_LAUNCHES", "expected 0 or 1");
  }();
  return on;
}

/// Waits for a stream, unless it is being captured.
inline gpu_status sync_outside_capture(stream on) {
  auto capture = KS_DETAIL_GPU(StreamCaptureStatusNone);
  const gpu_status status = KS_DETAIL_GPU(StreamIsCapturing)(native_stream(on), &capture);
  if (status != gpu_success || capture != KS_DETAIL_GPU(StreamCaptureStatusNone)) return status;
#if defined(__HIP__) && HIP_VERSION < 50300000
  return hipStreamSynchronize(native_stream(on));
#else
  // In the default mode, a wait could spoil a capture on some other stream.
  auto mode = KS_DETAIL_GPU(StreamCaptureModeRelaxed);
  static_cast<void>(KS_DETAIL_GPU(ThreadExchangeStreamCaptureMode)(&mode));
  const gpu_status result = KS_DETAIL_GPU(StreamSynchronize)(native_stream(on));
  static_cast<void>(KS_DETAIL_GPU(ThreadExchangeStreamCaptureMode)(&mode));
  return result;
#endif
}

inline void enqueue(const void* kernel, const launch_request& request, void** arguments) {
  gpu_status status = KS_DETAIL_GPU(ErrorInvalidConfiguration);
  if (is_within(request.grid, INT32_MAX) && is_within(request.block, INT32_MAX)) {
    status = allow_shared_bytes(kernel, request.shared_bytes);
  }
  if (status == gpu_success) {
    const auto native = [](const launch_size& size) {
      return dim3(static_cast<unsigned>(size.x), static_cast<unsigned>(size.y), static_cast<unsigned>(size.z));
    };
    status = KS_DETAIL_GPU(LaunchKernel)(kernel, native(request.grid), native(request.block), arguments,
                                         request.shared_bytes, native_stream(request.stream));
  }
  if (status != gpu_success) fail_launch(kernel, request, status);
}

/// Waits before the launch as well as after it, so that the kernel is not blamed for what came before.
__attribute__((noinline, cold)) inline void enqueue_and_wait(const void* kernel, const launch_request& request,
                                                             void** arguments) {
  const std::string name = kernel_name(kernel);
  if (const gpu_status status = sync_outside_capture(request.stream); status != gpu_success) {
    fail_at("work before the launch of " + name, describe(status), request.file, request.line);
  }
  enqueue(kernel, request, arguments);
  if (const gpu_status status = sync_outside_capture(request.stream); status != gpu_success) {
    fail_at("running " + name, describe(status), request.file, request.line);
  }
}

}  // namespace kernelscope::detail
