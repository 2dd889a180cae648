#pragma once

#include <string>
#include <type_traits>

#include "kernelscope/detail/stack_trace.hpp"
#include "kernelscope/error.hpp"

/// Evaluates a call once. If its status is a failure, throws `error` with the call, the status's name, the file, the
/// line and a stack trace. It knows the CUDA runtime and driver, cuBLAS, NCCL and HIP; `status_traits` adds others.
#define KS_CHECK(...) ::kernelscope::detail::check_status((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)

namespace kernelscope {

/// Specialise it to let KS_CHECK take another status type:
///
///     template <> struct kernelscope::status_traits<cudnnStatus_t> {
///       static bool ok(cudnnStatus_t status) { return status == CUDNN_STATUS_SUCCESS; }
///       static std::string describe(cudnnStatus_t status) { return cudnnGetErrorString(status); }
///     };
template <class Status, class = void>
struct status_traits {};

namespace detail {

// These take no argument by which a template could find them, and their return types cannot be declared without the
// vendors' headers. So they get other names here. A program that never checks such a status never links them.
unsigned take_last_cuda_error() __asm__("cudaGetLastError");
unsigned take_last_hip_error() __asm__("hipGetLastError");

struct zero_is_ok {
  template <class Status>
  static bool ok(Status status) {
    return static_cast<int>(status) == 0;
  }
};

template <class Status>
std::string status_text(Status status, const char* name, const char* meaning) {
  std::string text = name != nullptr ? name : "unknown status";
  const bool says_more = meaning != nullptr && text != meaning;
  return text + " (" + std::to_string(static_cast<int>(status)) + (says_more ? std::string(", ") + meaning : "") + ")";
}

}  // namespace detail

// Each vendor's status is recognised by a function that accepts it. Argument-dependent lookup finds that function at
// the point of use, so the order of includes does not matter. It must all stay inline: the last error belongs to the
// caller's copy of the runtime, and it is cleared so that the next launch is not blamed for it too.

template <class Status>
struct status_traits<Status, decltype(void(cudaGetErrorName(Status())))> : detail::zero_is_ok {
  static std::string describe(Status status) {
    detail::take_last_cuda_error();
    return detail::status_text(status, cudaGetErrorName(status), cudaGetErrorString(status));
  }
};

template <class Status>
struct status_traits<Status, decltype(void(hipGetErrorName(Status())))> : detail::zero_is_ok {
  static std::string describe(Status status) {
    detail::take_last_hip_error();
    return detail::status_text(status, hipGetErrorName(status), hipGetErrorString(status));
  }
};

template <class Status>
struct status_traits<Status, decltype(void(cuGetErrorName(Status(), nullptr)))> : detail::zero_is_ok {
  static std::string describe(Status status) {
    const char *name = nullptr, *meaning = nullptr;
    cuGetErrorName(status, &name);
    cuGetErrorString(status, &meaning);
    return detail::status_text(status, name, meaning);
  }
};

template <class Status>
struct status_traits<Status, decltype(void(cublasGetStatusName(Status())))> : detail::zero_is_ok {
  static std::string describe(Status status) {
    return detail::status_text(status, cublasGetStatusName(status), cublasGetStatusString(status));
  }
};

template <class Status>
struct status_traits<Status, decltype(void(ncclGetErrorString(Status())))> : detail::zero_is_ok {
  static std::string describe(Status status) {
    // NCCL has no function that gives a name.
    const char* const names[] = {"ncclSuccess",       "ncclUnhandledCudaError", "ncclSystemError",
                                 "ncclInternalError", "ncclInvalidArgument",    "ncclInvalidUsage",
                                 "ncclRemoteError",   "ncclInProgress"};
    const auto code = static_cast<unsigned>(status);
    const bool named = code < std::extent_v<decltype(names)>;
    return detail::status_text(status, named ? names[code] : nullptr, ncclGetErrorString(status));
  }
};

namespace detail {

template <class Status, class = void>
inline constexpr bool is_status = false;
template <class Status>
inline constexpr bool is_status<Status, decltype(void(sizeof(status_traits<Status>::ok(std::declval<Status>()))))> =
    true;

[[noreturn]] inline void fail_at(const std::string& call, const std::string& cause, const char* file, int line) {
  throw error(call, cause + "\n  at " + file + ":" + std::to_string(line) + stack_trace());
}

template <class Status>
[[noreturn]] __attribute__((noinline, cold)) void fail_status(const Status& status, const char* call, const char* file,
                                                              int line) {
  fail_at(call, status_traits<Status>::describe(status), file, line);
}

template <class Status>
void check_status(const Status& status, const char* call, const char* file, int line) {
  static_assert(is_status<Status>, "KS_CHECK does not know this status type: specialise kernelscope::status_traits");
  if constexpr (is_status<Status>) {
    if (!status_traits<Status>::ok(status)) fail_status(status, call, file, line);
  }
}

}  // namespace detail
}  // namespace kernelscope
