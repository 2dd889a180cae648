#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "diff/explain/decoded_pair.hpp"
#include "kernelscope/diff.hpp"

// The phrases that the patterns share.

namespace kernelscope::diagnose {

/// "row" for the axis before the last, "column" for the last, or else the axis's name or number.
std::string slice_noun(const decoded_pair& pair, const slicing& cut);

/// "0..3, 8, 12..15", shortened if long. The indices are sorted.
std::string index_ranges(const std::vector<std::int64_t>& indices);

/// "a, b or c".
std::string alternatives(const std::vector<std::string>& words);

/// "[3, 7]: reference 1.5, run 0".
std::string element_text(const decoded_pair& pair, std::int64_t flat);

/// Adds where an element is to the evidence, under this key.
void add_position(explanation& how, const std::string& key, const decoded_pair& pair, std::int64_t flat);

}  // namespace kernelscope::diagnose
