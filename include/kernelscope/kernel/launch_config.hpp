#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>

#include "kernelscope/kernel/integer.hpp"
#include "kernelscope/stream.hpp"

namespace kernelscope {

/// The size of a grid or a block, from up to three integers or from a `dim3`. Unlike `dim3`, it keeps a size that is
/// negative or beyond 32 bits, so that `launch` can refuse it.
struct launch_size {
  std::int64_t x = 1, y = 1, z = 1;

  constexpr launch_size() = default;

  template <class X, class Y = int, class Z = int,
            std::enable_if_t<detail::is_integer<X> && detail::is_integer<Y> && detail::is_integer<Z>, int> = 0>
  constexpr launch_size(X along_x, Y along_y = 1, Z along_z = 1)
      : x(static_cast<std::int64_t>(along_x)),
        y(static_cast<std::int64_t>(along_y)),
        z(static_cast<std::int64_t>(along_z)) {}

  template <class Dim3, class = decltype(Dim3::z)>
  constexpr launch_size(const Dim3& size) : x(size.x), y(size.y), z(size.z) {}
};

struct launch_config {
  launch_size grid;
  launch_size block;
  std::size_t shared_bytes = 0;
  kernelscope::stream stream = {};
};

namespace detail {

/// A configuration and the line that launches with it. A default argument cannot follow the kernel's arguments, so the
/// line is picked up here.
struct launch_request : launch_config {
  const char* file;
  int line;

  launch_request(const launch_config& config, const char* caller_file = __builtin_FILE(),
                 int caller_line = __builtin_LINE())
      : launch_config(config), file(caller_file), line(caller_line) {}

  launch_request(launch_size blocks, launch_size threads, std::size_t bytes = 0, kernelscope::stream on = {},
                 const char* caller_file = __builtin_FILE(), int caller_line = __builtin_LINE())
      : launch_request({blocks, threads, bytes, on}, caller_file, caller_line) {}
};

/// What the device and the kernel allow.
struct launch_limits {
  launch_size grid;
  launch_size block;
  std::int64_t device_threads = 0;
  std::int64_t kernel_threads = 0;
  int kernel_registers = 0;
  std::size_t device_shared_bytes = 0;
  std::size_t static_shared_bytes = 0;
};

constexpr bool is_empty(const launch_size& size) { return size.x == 0 || size.y == 0 || size.z == 0; }

constexpr bool is_within(const launch_size& size, std::int64_t limit) {
  return size.x > 0 && size.x <= limit && size.y > 0 && size.y <= limit && size.z > 0 && size.z <= limit;
}

inline std::string broken_size_limit(const std::string& name, const launch_size& size, const launch_size& limit) {
  const std::int64_t sizes[] = {size.x, size.y, size.z}, limits[] = {limit.x, limit.y, limit.z};
  for (int axis = 0; axis < 3; ++axis) {
    if (sizes[axis] >= 1 && sizes[axis] <= limits[axis]) continue;
    return name + "." + "xyz"[axis] + " is " + std::to_string(sizes[axis]) + "; the device allows 1 to " +
           std::to_string(limits[axis]);
  }
  return "";
}

/// The first limit that the configuration breaks, in words; empty if it breaks none.
inline std::string broken_limit(const launch_config& config, const launch_limits& limits) {
  using std::to_string;
  if (std::string text = broken_size_limit("grid", config.grid, limits.grid); !text.empty()) return text;
  if (std::string text = broken_size_limit("block", config.block, limits.block); !text.empty()) return text;
  const std::int64_t threads = config.block.x * config.block.y * config.block.z;
  if (threads > limits.device_threads) {
    return "the block has " + to_string(threads) + " threads; the device allows " + to_string(limits.device_threads);
  }
  if (threads > limits.kernel_threads) {
    return "the block has " + to_string(threads) + " threads; this kernel allows " + to_string(limits.kernel_threads) +
           ", by its __launch_bounds__ or its " + to_string(limits.kernel_registers) + " registers a thread";
  }
  if (config.shared_bytes > limits.device_shared_bytes - limits.static_shared_bytes) {
    return "the block needs " + to_string(config.shared_bytes) + " bytes of dynamic shared memory and " +
           to_string(limits.static_shared_bytes) + " of static; the device allows " +
           to_string(limits.device_shared_bytes) + " in all";
  }
  return "";
}

}  // namespace detail
}  // namespace kernelscope
