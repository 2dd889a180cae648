#pragma once

#include "backend/cpu/simd.hpp"

// For loops over host-and-device code, which cannot be written with Highway's vectors. The compiler vectorises them,
// once for each level of SIMD. A loop with conditions needs its file compiled with -fno-trapping-math for that.

// Before a loop whose arrays do not overlap. clang checks that at run time by itself.
#if defined(__clang__)
#define KS_INDEPENDENT_ITERATIONS
#else
#define KS_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace kernelscope::cpu {

#if defined(__x86_64__)
template <class Loop>
[[gnu::target("avx512f,avx512vl,avx512dq,avx512bw,avx2,fma,bmi2"), gnu::flatten]] void with_avx512(Loop loop) {
  loop();
}

template <class Loop>
[[gnu::target("avx2,fma,bmi2"), gnu::flatten]] void with_avx2(Loop loop) {
  loop();
}
#endif

template <class Loop>
[[gnu::noinline]] void with_portable_simd(Loop loop) {
  loop();
}

/// Calls `loop()`, compiled for the best level that is active.
template <class Loop>
void vectorised(const Loop& loop) {
#if defined(__x86_64__)
  static const simd_level level = active_simd();
  if (level == simd_level::avx512) return with_avx512(loop);
  if (level == simd_level::avx2) return with_avx2(loop);
#endif
  with_portable_simd(loop);
}

}  // namespace kernelscope::cpu
