#include "backend/cpu/simd.hpp"

#include <algorithm>
#include <string_view>

#include "core/environment.hpp"
#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::cpu {
namespace {

simd_level supported_simd() {
#if defined(__x86_64__)
  // Every processor with these also has the F16C that Highway's AVX2 target uses.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) {
    return simd_level::portable;
  }
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return avx512 ? simd_level::avx512 : simd_level::avx2;
#else
  return simd_level::portable;
#endif
}

simd_level allowed_simd() {
  const std::string_view setting = environment_value("KERNELSCOPE_SIMD");
  if (setting.empty()) return simd_level::avx512;
  for (const simd_level level : {simd_level::portable, simd_level::avx2, simd_level::avx512}) {
    if (setting == name_of(level)) return level;
  }
  fail("KERNELSCOPE_SIMD", "\"{}\"; expected portable, avx2 or avx512", printable(setting));
}

}  // namespace

simd_level active_simd() {
  static const simd_level level = std::min(supported_simd(), allowed_simd());
  return level;
}

const char* name_of(simd_level level) {
  return level == simd_level::avx512 ? "avx512" : level == simd_level::avx2 ? "avx2" : "portable";
}

}  // namespace kernelscope::cpu
