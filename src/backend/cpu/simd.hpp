#pragma once

// Run-time choice among Highway's targets, without its shared library. A SIMD file includes this first, defines
// HWY_TARGET_INCLUDE, includes <hwy/foreach_target.h>, and calls KS_SIMD(function)(...) under `#if HWY_ONCE`.

// Each target compiles the file again. The two below AVX2 serve few machines, which get the portable target.
// Lower bits stand for the targets above AVX-512, which later versions of Highway keep adding.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1))
#if !defined(__x86_64__)
#define HWY_COMPILE_ONLY_STATIC
#endif

namespace kernelscope::cpu {

enum class simd_level { portable, avx2, avx512 };

/// The best level that this processor has. KERNELSCOPE_SIMD, set to a level's name, can lower it.
simd_level active_simd();

const char* name_of(simd_level level);

template <class Function>
Function* choose_simd(Function* portable, decltype(portable) avx2, decltype(portable) avx512) {
  const simd_level level = active_simd();
  if (level == simd_level::avx512 && avx512 != nullptr) return avx512;
  return level != simd_level::portable && avx2 != nullptr ? avx2 : portable;
}

}  // namespace kernelscope::cpu

#define KS_SIMD(function) \
  ::kernelscope::cpu::choose_simd(&HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), HWY_CHOOSE_AVX3(function))
