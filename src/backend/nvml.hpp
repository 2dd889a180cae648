#pragma once

#include <optional>
#include <string>

#include "backend/nvml_declarations.hpp"
#include "kernelscope/devices.hpp"

namespace kernelscope::nvml {

/// The driver's library, or null in a build whose devices it does not describe.
const char* system_library();

/// NVML, initialised while this lives. Nothing throws: with no library, or a call that is missing or fails, the answer
/// is empty or unknown. So it is for a null handle.
class session {
 public:
  explicit session(const char* library = system_library());
  ~session();
  session(const session&) = delete;
  session& operator=(const session&) = delete;

  std::string driver_version() const;

  /// The card that holds the device. NVML numbers cards in its own way and ignores CUDA_VISIBLE_DEVICES.
  handle find(const device_facts& device) const;

  answer nvlink(handle from, handle to) const;
  std::optional<int> numa_node(handle card) const;

  /// Those of the bits from `power_cap` to `power_brake` that hold the clocks down now.
  std::optional<unsigned long long> throttle_reasons(handle card) const;

 private:
  template <class Function, class... Arguments>
  bool call(Function* function, Arguments... arguments) const {
    return initialised_ && function != nullptr && function(arguments...) == success;
  }
  bool in_mig_mode(handle card) const;
  bool reports_links(handle card) const;

#define KS_NVML_MEMBER(name, ...) unsigned (*name##_)(__VA_ARGS__) = nullptr;
  KS_NVML_FUNCTIONS(KS_NVML_MEMBER)
#undef KS_NVML_MEMBER
  bool initialised_ = false;
};

}  // namespace kernelscope::nvml
