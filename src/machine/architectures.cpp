#include <string_view>

#include "core/text.hpp"
#include "kernelscope/devices.hpp"

namespace kernelscope {
namespace {

/// Dense operations for one multiprocessor in one clock, on the fastest unit. 0 is none, or not known.
struct throughput {
  std::string_view architecture;
  int f64, f32, f16, bf16, fp8, fp4, int8;
};

// A new architecture is one row. These are the rates of its full-speed parts: some cards have slower tensor cores.
// clang-format off
constexpr throughput throughputs[] = {
    //         f64  f32   f16  bf16    fp8    fp4   int8
    {"sm_70",   64, 128, 1024,    0,     0,     0,   512},
    {"sm_75",    4, 128, 1024,    0,     0,     0,  2048},
    {"sm_80",  128, 128, 2048, 2048,     0,     0,  4096},
    {"sm_86",    4, 256, 1024, 1024,     0,     0,  2048},
    {"sm_87",    0, 256, 2048, 2048,     0,     0,  4096},
    {"sm_89",    4, 256, 1024, 1024,  2048,     0,  2048},
    {"sm_90",  256, 256, 4096, 4096,  8192,     0,  8192},
    {"sm_100", 128, 256, 8192, 8192, 16384, 32768, 16384},
    {"sm_103",   4, 256, 8192, 8192, 16384, 49152,   512},
    {"sm_120",   4, 256, 1024, 1024,  2048,  4096,  2048},
    {"sm_121",   4, 256, 1024, 1024,  2048,  4096,  2048},
    {"gfx908",  64, 256, 1024,  512,     0,     0,  1024},
    {"gfx90a", 256, 256, 1024, 1024,     0,     0,  1024},
    {"gfx942", 256, 256, 2048, 2048,  4096,     0,  4096},
};
// clang-format on

int operations_a_clock(const throughput& row, dtype type) {
  switch (type) {
    case dtype::f64:
      return row.f64;
    case dtype::f32:
      return row.f32;
    case dtype::f16:
      return row.f16;
    case dtype::bf16:
      return row.bf16;
    case dtype::e4m3fn:
    case dtype::e5m2:
      return row.architecture.starts_with("sm_") ? row.fp8 : 0;
    case dtype::e4m3fnuz:
    case dtype::e5m2fnuz:
      return row.architecture.starts_with("gfx") ? row.fp8 : 0;
    case dtype::e2m3:
    case dtype::e3m2:
      return row.fp4 != 0 ? row.fp8 : 0;  // Six-bit formats came with four-bit ones, at the eight-bit rate.
    case dtype::e2m1:
      return row.fp4;
    case dtype::i8:
    case dtype::u8:
      return row.int8;
    default:
      return 0;
  }
}

/// 90 for "sm_90"; 0 for another vendor's name.
std::int64_t compute_capability(std::string_view architecture) {
  return architecture.starts_with("sm_") ? parse_integer(architecture.substr(3)).value_or(0) : 0;
}

}  // namespace

gpu_family device_facts::family() const {
  const std::int64_t capability = compute_capability(architecture);
  if (capability == 70 || capability == 72) return gpu_family::volta;
  if (capability == 75) return gpu_family::turing;
  if (capability == 89) return gpu_family::ada;
  if (capability / 10 == 8) return gpu_family::ampere;
  if (capability == 90) return gpu_family::hopper;
  for (const int blackwell : {100, 101, 103, 110, 120, 121}) {
    if (capability == blackwell) return gpu_family::blackwell;
  }
  for (const char* cdna : {"gfx908", "gfx90a", "gfx94", "gfx95"}) {
    if (architecture.starts_with(cdna)) return gpu_family::cdna;
  }
  for (const char* rdna : {"gfx10", "gfx11", "gfx120"}) {
    if (architecture.starts_with(rdna)) return gpu_family::rdna;
  }
  return gpu_family::unknown;
}

bool device_facts::at_least(int major, int minor) const {
  const std::int64_t capability = compute_capability(architecture);
  return capability != 0 && (capability / 10 != major ? capability / 10 > major : capability % 10 >= minor);
}

std::optional<double> device_facts::peak_flops(dtype type) const {
  for (const throughput& row : throughputs) {
    if (row.architecture != architecture) continue;
    const double peak = clock_hz * multiprocessors * operations_a_clock(row, type);
    if (peak > 0) return peak;
  }
  return std::nullopt;
}

}  // namespace kernelscope
