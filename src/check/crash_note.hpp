#pragma once

#include <string>

namespace kernelscope::checking {

/// While one lives, a signal that ends the process first writes the running case to standard error. The signal then
/// goes on to whatever would have had it.
class crash_note {
 public:
  explicit crash_note(const std::string& case_name);
  ~crash_note();
  crash_note(const crash_note&) = delete;
  crash_note& operator=(const crash_note&) = delete;

 private:
  /// Only one note holds the signals at a time.
  bool is_holder_;
};

}  // namespace kernelscope::checking
