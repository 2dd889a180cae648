#include "timing/benchmark/roofline.hpp"

#include <algorithm>

#include "core/format.hpp"

namespace kernelscope::benchmarking {

void add_rates(const work& per_call, timing& result) {
  if (per_call.flops > 0) result.flops_per_second = per_call.flops / result.median;
  if (per_call.bytes > 0) result.bytes_per_second = per_call.bytes / result.median;
}

void add_roofline(const work& per_call, const device_facts& device, timing& result) {
  if (per_call.flops == 0 && per_call.bytes == 0) return;
  const std::optional<double> peak_flops = device.peak_flops(per_call.type);
  if (per_call.flops > 0 && !peak_flops) {
    result.warnings.push_back(
        formatted("no roofline: no {} peak is known for {}", info(per_call.type).name, device.architecture));
    return;
  }
  if (per_call.bytes > 0 && !device.peak_bandwidth) {
    result.warnings.emplace_back("no roofline: the device's bandwidth is not known");
    return;
  }
  const double computing = per_call.flops / peak_flops.value_or(1);
  const double moving = per_call.bytes / device.peak_bandwidth.value_or(1);
  result.bound_by = computing > moving ? roofline_side::compute : roofline_side::memory;
  result.roofline_share = std::max(computing, moving) / result.median;
  if (*result.roofline_share <= 1) return;
  result.warnings.push_back(
      computing > moving
          ? formatted("faster than the {} peak: check the FLOP count and its type", info(per_call.type).name)
      : result.cache == cache_state::warm
          ? "faster than the memory: the data stays in the warm cache, or the byte count is too high"
          : "faster than the memory: writes end in the cache, or the byte count is too high");
}

}  // namespace kernelscope::benchmarking
