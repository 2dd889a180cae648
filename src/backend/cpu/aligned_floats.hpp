#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <vector>

namespace kernelscope::cpu {

/// It aligns within a plain allocation, which is several times faster than the C library's aligned one.
template <class T>
struct cache_line_allocator {
  using value_type = T;
  static constexpr std::size_t cache_line = 64;

  T* allocate(std::size_t count) {
    auto* const start = static_cast<std::uint8_t*>(::operator new(count * sizeof(T) + cache_line));
    const auto skipped = static_cast<std::uint8_t>(cache_line - reinterpret_cast<std::uintptr_t>(start) % cache_line);
    start[skipped - 1] = skipped;
    return reinterpret_cast<T*>(start + skipped);
  }
  void deallocate(T* values, std::size_t /*count*/) {
    auto* const aligned = reinterpret_cast<std::uint8_t*>(values);
    ::operator delete(aligned - aligned[-1]);
  }
  bool operator==(const cache_line_allocator&) const = default;
};

/// A vector load or store that straddles two cache lines costs as much as two.
using aligned_floats = std::vector<float, cache_line_allocator<float>>;

}  // namespace kernelscope::cpu
