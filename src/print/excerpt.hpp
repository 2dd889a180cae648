#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kernelscope/print.hpp"
#include "print/selection.hpp"

namespace kernelscope {

/// The text of this many takes some 50 MB.
inline constexpr std::int64_t most_values_shown = std::int64_t{1} << 22;

/// The elements of a selection that get shown.
struct excerpt {
  selection from;
  /// For each kept axis, the positions shown, counted within the selection.
  std::vector<std::vector<std::int64_t>> positions;
  /// In row-major order of those positions.
  std::vector<std::uint64_t> codes;
};

/// Reads only those elements, from a tensor that is `ready_to_read`. Throws for bad options, or for too many elements.
excerpt take_excerpt(const selection& from, const print_options& options, stream on);

/// Lines of aligned values, each led by its index. `highlight` colours NaN and infinity for a terminal.
std::string value_table(const excerpt& shown, const print_options& options, bool highlight, stream on);

}  // namespace kernelscope
