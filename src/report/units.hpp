#pragma once

#include <cstddef>
#include <string>

#include "kernelscope/view.hpp"

namespace kernelscope::report {

/// Three significant digits, and never an exponent: "2.05", "0.0410", "3352".
std::string figure_text(double value);

/// "2.05 us".
std::string duration_text(double seconds);

/// "3.35 TB/s" for the unit "B".
std::string rate_text(double per_second, const char* unit);

/// "79.2 GiB".
std::string size_text(std::size_t bytes);

/// "cpu" or "gpu 0".
std::string device_text(device where);

}  // namespace kernelscope::report
