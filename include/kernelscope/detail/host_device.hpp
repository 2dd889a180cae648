#pragma once

/// Marks a function that both host and device code may call. Empty under a plain C++ compiler.
#if defined(__CUDACC__) || defined(__HIP__)
#define KS_HOST_DEVICE __attribute__((host)) __attribute__((device))
#else
#define KS_HOST_DEVICE
#endif

namespace kernelscope::detail {

/// std::bit_cast for C++17 and device code.
template <class To, class From>
KS_HOST_DEVICE inline To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

}  // namespace kernelscope::detail
