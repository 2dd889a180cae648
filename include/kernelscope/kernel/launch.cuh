#pragma once

#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include "kernelscope/dtype_of.hpp"
#include "kernelscope/kernel/launch_runtime.cuh"

namespace kernelscope {
namespace detail {

template <class Parameter, class Argument>
inline constexpr bool drops_fraction =
    std::is_integral_v<Parameter> && std::is_floating_point_v<std::decay_t<Argument>>;

/// A count that is cut to 32 bits on its way into a kernel makes a wrong result and no error.
template <class Parameter, class Argument>
void check_argument([[maybe_unused]] const void* kernel, [[maybe_unused]] const launch_request& request,
                    [[maybe_unused]] int position, [[maybe_unused]] const Argument& argument) {
  if constexpr (is_integer<Parameter> && is_integer<Argument> && has_dtype<Parameter> && has_dtype<Argument>) {
    if (fits<Parameter>(argument)) return;
    fail_launch(kernel, request,
                "argument " + std::to_string(position) + " is " + std::to_string(argument) +
                    ", which its parameter of type " + info(dtype_of_v<Parameter>).name + " cannot hold");
  }
}

template <class... Parameters>
void launch_converted(const void* kernel, const launch_request& request, Parameters... parameters) {
  void* addresses[] = {static_cast<void*>(&parameters)..., nullptr};
  if (syncs_launches()) {
    enqueue_and_wait(kernel, request, addresses);
  } else {
    enqueue(kernel, request, addresses);
  }
}

}  // namespace detail

/// `launch(kernel, {grid, block, shared_bytes, stream}, arguments...)`; the last two of the four are optional, and a
/// `launch_config` will do as well. An empty grid launches nothing. A failure throws `error`.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), const detail::launch_request& config, Arguments&&... arguments) {
  if constexpr ((std::is_reference_v<Parameters> || ...)) {
    static_assert(!(std::is_reference_v<Parameters> || ...),
                  "a kernel's reference parameter would refer to host memory: pass a value or a pointer");
  } else if constexpr (sizeof...(Parameters) != sizeof...(Arguments)) {
    static_assert(sizeof...(Parameters) == sizeof...(Arguments), "the kernel takes another number of arguments");
  } else if constexpr (!(std::is_convertible_v<Arguments, Parameters> && ...)) {
    static_assert((std::is_convertible_v<Arguments, Parameters> && ...),
                  "an argument does not convert to the kernel's parameter");
  } else {
    static_assert(!(detail::drops_fraction<Parameters, Arguments> || ...),
                  "a floating-point argument is passed to an integer parameter");
    if (detail::is_empty(config.grid)) return;
    const auto* entry = reinterpret_cast<const void*>(kernel);
    [[maybe_unused]] int position = 0;
    (detail::check_argument<Parameters>(entry, config, ++position, arguments), ...);
    detail::launch_converted<Parameters...>(entry, config, std::forward<Arguments>(arguments)...);
  }
}

/// For a kernel that walks `count` elements with `grid_range`: the block size of the highest occupancy, and no more
/// blocks than the device runs at once. A count of 0 gives an empty grid.
template <class... Parameters>
launch_config occupancy_config(void (*kernel)(Parameters...), std::int64_t count, std::size_t shared_bytes = 0,
                               stream on = {}, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  detail::launch_request request({0, 1, shared_bytes, on}, file, line);
  if (count == 0) return request;
  const auto* entry = reinterpret_cast<const void*>(kernel);
  if (count < 0) detail::fail_launch(entry, request, "the count of elements is " + std::to_string(count));
  request.grid = 1;
  int blocks = 0, threads = 0;
  detail::gpu_status status = detail::allow_shared_bytes(entry, shared_bytes);
  if (status == detail::gpu_success) {
    status = KS_DETAIL_GPU(OccupancyMaxPotentialBlockSize)(&blocks, &threads, entry, shared_bytes, 0);
  }
  if (status == detail::gpu_success && threads == 0) status = KS_DETAIL_GPU(ErrorInvalidValue);
  if (status != detail::gpu_success) detail::fail_launch(entry, request, status);
  const std::int64_t needed = ceil_div(count, threads);
  return {needed < blocks ? needed : blocks, threads, shared_bytes, on};
}

/// Call it after a launch with `<<<>>>`, to check that launch and, in the debug mode, to wait for it.
inline void check_launch(stream on = {}, const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  detail::gpu_status status = KS_DETAIL_GPU(GetLastError)();
  if (status != detail::gpu_success) detail::fail_at("launching a kernel", detail::describe(status), file, line);
  if (detail::syncs_launches()) status = detail::sync_outside_capture(on);
  if (status != detail::gpu_success) detail::fail_at("running a kernel", detail::describe(status), file, line);
}

}  // namespace kernelscope
