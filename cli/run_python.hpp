#pragma once

#include <string>
#include <vector>

namespace kernelscope::cli {

/// Replaces this process with `python3 -m MODULE WORDS...`, for a module of the Python package. The interpreter is
/// KERNELSCOPE_PYTHON if that is set. One that lacks the package says so and exits with `trouble`.
[[noreturn]] void run_python(const std::string& module, const std::vector<std::string>& words);

}  // namespace kernelscope::cli
