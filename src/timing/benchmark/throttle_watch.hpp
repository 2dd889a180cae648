#pragma once

#include <optional>

#include "backend/nvml.hpp"
#include "kernelscope/benchmark.hpp"

namespace kernelscope::benchmarking {

/// Gathers the reasons for which a card held its clocks down.
class throttle_watch {
 public:
  explicit throttle_watch(const device_facts& device, const char* library = nvml::system_library())
      : management_(library), card_(management_.find(device)) {}

  void look();

  /// Sets `throttled`, and adds a warning if it is true.
  void label(timing& result) const;

 private:
  nvml::session management_;
  nvml::handle card_;
  std::optional<unsigned long long> reasons_;
};

}  // namespace kernelscope::benchmarking
