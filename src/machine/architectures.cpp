#include "machine/architectures.hpp"

#include <string_view>

#include "core/text.hpp"

namespace kernelscope {
namespace {

/// Dense operations for one multiprocessor in one clock, on the fastest unit. 0 is none, or not known.
struct throughput {
  std::string_view architecture;
  int f64, f32, f16, bf16, fp8, fp6, fp4, int8;
};

// A new architecture is one row. These are the rates of its full-speed parts: some cards have slower tensor cores.
// clang-format off
constexpr throughput throughputs[] = {
    //         f64  f32   f16  bf16    fp8    fp6    fp4   int8
    {"sm_70",   64, 128, 1024,    0,     0,     0,     0,   512},
    {"sm_75",    4, 128, 1024,    0,     0,     0,     0,  2048},
    {"sm_80",  128, 128, 2048, 2048,     0,     0,     0,  4096},
    {"sm_86",    4, 256, 1024, 1024,     0,     0,     0,  2048},
    {"sm_87",    0, 256, 2048, 2048,     0,     0,     0,  4096},
    {"sm_89",    4, 256, 1024, 1024,  2048,     0,     0,  2048},
    {"sm_90",  256, 256, 4096, 4096,  8192,     0,     0,  8192},
    {"sm_100", 128, 256, 8192, 8192, 16384, 16384, 32768, 16384},
    {"sm_101",   0, 256, 8192, 8192, 16384, 16384, 32768, 16384},  // As sm_110 was called before CUDA 13.
    {"sm_103",   4, 256, 8192, 8192, 16384, 16384, 49152,   512},
    {"sm_110",   0, 256, 8192, 8192, 16384, 16384, 32768, 16384},
    {"sm_120",   4, 256, 1024, 1024,  2048,  2048,  4096,  2048},
    {"sm_121",   4, 256, 1024, 1024,  2048,  2048,  4096,  2048},
    {"gfx908",  64, 256, 1024,  512,     0,     0,     0,  1024},
    {"gfx90a", 256, 256, 1024, 1024,     0,     0,     0,  1024},
    {"gfx940", 256, 256, 2048, 2048,  4096,     0,     0,  4096},  // This and the next are early MI300.
    {"gfx941", 256, 256, 2048, 2048,  4096,     0,     0,  4096},
    {"gfx942", 256, 256, 2048, 2048,  4096,     0,     0,  4096},
    {"gfx950", 128, 256, 4096, 4096,  8192, 16384, 16384,  8192},
};
// clang-format on

/// The only cards whose fp8 formats are the fnuz ones.
bool is_mi300(std::string_view architecture) { return architecture.starts_with("gfx94"); }

bool is_mi300_or_mi350(std::string_view architecture) { return is_mi300(architecture) || architecture == "gfx950"; }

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
      return is_mi300(row.architecture) ? 0 : row.fp8;
    case dtype::e4m3fnuz:
    case dtype::e5m2fnuz:
      return is_mi300(row.architecture) ? row.fp8 : 0;
    case dtype::e2m3:
    case dtype::e3m2:
      return row.fp6;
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

device_facts machine::with_known_quirks(device_facts given) {
  // Their memory moves data four times in the clock that the driver reports, not twice: 1.3 GHz gives 5.3 TB/s.
  if (given.peak_bandwidth && is_mi300_or_mi350(given.architecture)) *given.peak_bandwidth *= 2;
  return given;
}

std::size_t machine::last_cache_bytes(const device_facts& facts) {
  constexpr std::size_t infinity_cache_bytes = std::size_t{256} << 20;
  return is_mi300_or_mi350(facts.architecture) ? infinity_cache_bytes : facts.l2_bytes;
}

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
