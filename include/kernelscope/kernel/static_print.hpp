#pragma once

#include "kernelscope/detail/host_device.hpp"

// The compiler shows the template arguments in a warning, and goes on. Write `static_print<T>();` in a function, or
// `static_assert(static_print<T>());` anywhere. These are not macros, because a warning that comes from a macro in an
// installed header is not shown.

namespace kernelscope {

template <class... Types>
[[deprecated("printed on request")]] KS_HOST_DEVICE constexpr bool static_print() {
  return true;
}

template <auto First, auto... Rest>
[[deprecated("printed on request")]] KS_HOST_DEVICE constexpr bool static_print() {
  return true;
}

}  // namespace kernelscope
