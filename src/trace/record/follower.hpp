#pragma once

#include <string>

#include "kernelscope/trace.hpp"

namespace kernelscope::recording {

/// Where trace points go under KERNELSCOPE_FOLLOW. It reports when the process exits. For any thread.
class follower {
 public:
  virtual ~follower() = default;

  /// May overwrite a writable tensor.
  virtual void add(std::string_view name, const tensor_view& tensor, const trace_details& details,
                   source_line where) = 0;
  virtual void begin_step() = 0;
};

/// Called once in a process, and never destroyed. src/replay defines it, so the recorder need not know the verdict.
follower& start_following(const std::string& run);

}  // namespace kernelscope::recording
