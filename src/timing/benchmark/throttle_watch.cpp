#include "timing/benchmark/throttle_watch.hpp"

namespace kernelscope::benchmarking {

void throttle_watch::look() {
  if (const auto current = management_.throttle_reasons(card_)) reasons_ = reasons_.value_or(0) | *current;
}

void throttle_watch::label(timing& result) const {
  if (!reasons_) return;
  result.throttled = *reasons_ != 0;
  if (*reasons_ == 0) return;
  const bool power = (*reasons_ & (nvml::power_cap | nvml::power_brake)) != 0;
  const bool heat = (*reasons_ & (nvml::software_thermal_slowdown | nvml::hardware_thermal_slowdown)) != 0;
  const char* cause = power && heat ? "power and heat" : power ? "power" : heat ? "heat" : "a hardware slowdown";
  result.warnings.push_back(std::string("the GPU throttled its clocks because of ") + cause);
}

}  // namespace kernelscope::benchmarking
