#pragma once

#include <type_traits>

#include "kernelscope/kernel/aligned_vector.hpp"

struct __half2;
struct __nv_bfloat162;
struct __hip_bfloat162;

namespace kernelscope::detail {

/// Whether a value is no more than its bytes. The vendors' pairs are, though they declare copy constructors.
template <class T>
inline constexpr bool is_plain_bits = std::is_trivially_copyable_v<T> || std::is_same_v<T, __half2> ||
                                      std::is_same_v<T, __nv_bfloat162> || std::is_same_v<T, __hip_bfloat162>;
template <class T, int N>
inline constexpr bool is_plain_bits<aligned_vector<T, N>> = is_plain_bits<T>;

/// Unlike `bit_cast`, this does not need T to have a default constructor.
template <class T>
KS_HOST_DEVICE T from_bytes(const void* bytes) {
  union storage {
    KS_HOST_DEVICE storage() {}
    T value;
  } result;
  __builtin_memcpy(static_cast<void*>(&result.value), bytes, sizeof(T));
  return result.value;
}

}  // namespace kernelscope::detail
