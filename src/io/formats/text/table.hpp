#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "io/formats/text/rows.hpp"
#include "kernelscope/load.hpp"

namespace kernelscope::io {

/// How a text is to be read: all that must be guessed, settled before any value is kept.
struct table_layout {
  /// At the first row of data.
  row_reader data;
  char decimal_mark = '.';
  /// Whether the first cell of a row is its number or label, as pandas and llama.cpp write it.
  bool indexed = false;
  /// The guesses that a person should know of.
  std::vector<std::string> doubts;
};

/// Refuses a text that reads in two ways with different values, unless the options decide between them.
table_layout find_layout(std::string_view text, const load_options& options);

}  // namespace kernelscope::io
