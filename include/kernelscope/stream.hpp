#pragma once

#include <cstddef>

struct CUstream_st;
struct ihipStream_t;

namespace kernelscope {

/// A stream that the caller owns. It converts from `cudaStream_t` and `hipStream_t`; the default is the null stream.
class stream {
 public:
  constexpr stream() = default;
  constexpr stream(std::nullptr_t) {}
  constexpr stream(CUstream_st* handle) : handle_(handle) {}
  constexpr stream(ihipStream_t* handle) : handle_(handle) {}

  /// For a handle that arrives without its type, as from Python.
  static constexpr stream from_handle(void* handle) {
    stream result;
    result.handle_ = handle;
    return result;
  }

  constexpr void* handle() const { return handle_; }

 private:
  void* handle_ = nullptr;
};

}  // namespace kernelscope
