#pragma once

#include <string>
#include <vector>

#include "diff/verdict/verdict.hpp"

namespace kernelscope::diagnose {

/// As a report spells them.
const char* to_string(status is);
std::vector<std::string> names_of(const allowances& widened);

}  // namespace kernelscope::diagnose
