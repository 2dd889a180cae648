#pragma once

#include <string>

namespace kernelscope::cli {

/// The likely reason why a program recorded nothing, as far as its file shows. `program` is a command's first word.
std::string why_nothing_was_recorded(const std::string& program);

}  // namespace kernelscope::cli
