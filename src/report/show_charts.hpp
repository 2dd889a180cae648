#pragma once

#include <string>
#include <vector>

#include "tensor/distribution.hpp"

namespace kernelscope::report {

std::string histogram_text(const histogram& bins, const summary& totals);
std::string heat_map_text(const magnitude_map& map, const dims& shape, bool colour);
std::string headroom_text(const std::vector<headroom>& rows, const summary& totals, bool colour);

/// "12.5%". Only none reads "0%", and only all "100%".
std::string share_text(std::int64_t part, std::int64_t whole);

}  // namespace kernelscope::report
