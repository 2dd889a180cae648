#pragma once

#include "core/format.hpp"
#include "diff/explain/failed_pair.hpp"

// The phrases and the evidence that the patterns share.

namespace kernelscope::diagnose {

/// Adds a measured sentence, and a guess.
template <class... Values>
void say(explanation& how, fmt::format_string<const Values&...> text, const Values&... values) {
  how.measured.push_back(formatted<Values...>(text, values...));
}
template <class... Values>
void guess(explanation& how, fmt::format_string<const Values&...> text, const Values&... values) {
  how.guesses.push_back(formatted<Values...>(text, values...));
}

/// "row" for the axis before the last, "column" for the last, or else the axis's name or number.
std::string slice_noun(const failed_pair& pair, const slicing& cut);

/// "0..3, 8, 12..15", shortened if long. The indices are sorted.
std::string index_ranges(const std::vector<std::int64_t>& indices);

/// "a, b or c".
std::string alternatives(const std::vector<std::string>& words);

/// "[3, 7]: reference 1.5, run 0".
std::string element_text(const failed_pair& pair, const element& each);

/// "rows 32..44 of 45, in columns 0..7 of 64".
std::string box_text(const failed_pair& pair, const box& part);

/// Adds where an element is to the evidence, under this key.
void add_position(explanation& how, const std::string& key, const failed_pair& pair, std::int64_t flat);

/// Adds the first bad element in a box, if there is one. Outside a pattern's box, a large error is noise or inherited.
void add_first(explanation& how, const failed_pair& pair, box within);

/// Adds the error that a pattern leaves to the evidence, and says so if that is more than noise.
void add_residual(explanation& how, const failed_pair& pair, double residual);

/// Of the flags that are set.
std::vector<std::int64_t> indices_of(const std::vector<bool>& chosen);

/// The greatest common divisor of the places where chosen slices meet others.
std::int64_t common_edge(const std::vector<bool>& chosen);

/// Adds the tile size that the edges of some boxes suggest.
void guess_tile(const failed_pair& pair, const std::vector<box>& parts, explanation& how);

}  // namespace kernelscope::diagnose
