#include "timing/profile/fast_clock.hpp"

#include <cmath>
#include <fstream>
#include <string>

namespace kernelscope::profiling {

bool fast_clock::system_trusts_ticks() {
  // Linux chooses the time stamp counter only if it is steady, and agrees between processors.
  static const bool trusted = [] {
    std::string source;
    std::ifstream("/sys/devices/system/clocksource/clocksource0/current_clocksource") >> source;
    return source == "tsc";
  }();
  return trusted;
}

std::int64_t fast_clock::read_system_clock() {
  // Slower than this, a reading was interrupted, and its two clocks do not show the same moment.
  constexpr std::uint64_t longest_reading_ticks = 512;
  const std::uint64_t before = ticks();
  const std::int64_t nanoseconds = now_ns();
  const std::uint64_t after = ticks();
  if (after - before > longest_reading_ticks || after - base_ticks_ < window_ticks) return nanoseconds;
  if (base_ticks_ != 0) {
    const double tick_ns = static_cast<double>(nanoseconds - base_ns_) / static_cast<double>(after - base_ticks_);
    tick_length_ = static_cast<std::uint64_t>(std::ldexp(tick_ns, fraction_bits));
  }
  base_ticks_ = after;
  base_ns_ = nanoseconds;
  return nanoseconds;
}

}  // namespace kernelscope::profiling
