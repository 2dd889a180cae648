#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace kernelscope::profiling {

inline std::int64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// `now_ns` at less cost, for one thread at a time. It reads the system's clock about once a millisecond, and
/// counts the processor's ticks in between. Where those cannot be trusted, it reads the system's clock every time.
class fast_clock {
 public:
  /// Never goes back.
  std::int64_t now() {
    const std::uint64_t elapsed = ticks() - base_ticks_;
    const bool in_window = elapsed < window_ticks && tick_length_ > 0;
    latest_ =
        std::max(latest_, in_window ? base_ns_ + static_cast<std::int64_t>(elapsed * tick_length_ >> fraction_bits)
                                    : read_system_clock());
    return latest_;
  }

 private:
  /// The rate is measured over at least one window and used for at most one, so its error stays that of one reading.
  static constexpr std::uint64_t window_ticks = 1 << 21;
  static constexpr int fraction_bits = 32;

  std::uint64_t ticks() const {
#if defined(__x86_64__)
    if (use_ticks_) return __builtin_ia32_rdtsc();
#endif
    return 0;
  }
  static bool system_trusts_ticks();
  std::int64_t read_system_clock();

  bool use_ticks_ = system_trusts_ticks();
  std::uint64_t base_ticks_ = 0;
  std::int64_t base_ns_ = 0, latest_ = 0;
  /// Nanoseconds, in fixed point.
  std::uint64_t tick_length_ = 0;
};

}  // namespace kernelscope::profiling
