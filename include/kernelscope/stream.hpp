#pragma once

#include <cstddef>
#include <type_traits>

struct CUstream_st;
struct ihipStream_t;

namespace kernelscope {

/// A stream that the caller owns. It converts from `cudaStream_t` and `hipStream_t`; the default is the null stream.
class stream {
 public:
  constexpr stream() = default;
  constexpr stream(std::nullptr_t) {}
  /// Also takes a class that converts to one of them, such as PyTorch's stream. With a plain constructor for each
  /// vendor, a literal 0 would be ambiguous.
  template <class Handle, bool IsCuda = std::is_convertible_v<const Handle&, CUstream_st*>,
            std::enable_if_t<IsCuda != std::is_convertible_v<const Handle&, ihipStream_t*>, int> = 0>
  constexpr stream(const Handle& handle)
      : handle_(static_cast<std::conditional_t<IsCuda, CUstream_st*, ihipStream_t*>>(handle)) {}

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
