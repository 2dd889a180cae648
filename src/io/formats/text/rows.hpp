#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "io/formats/text/number.hpp"

namespace kernelscope::io {

/// Stands for any run of spaces and tabs.
inline constexpr char blanks = ' ';
/// Makes each line one cell.
inline constexpr char no_delimiter = '\n';

/// One line, split into cells without their quotes and padding.
struct text_row {
  std::int64_t line = 0;
  /// The empty cells before `cells`. Those after it are dropped.
  std::size_t indent = 0;
  std::vector<std::string_view> cells;
  /// Whether a cell's bounds are certain enough for it to hold a thousands separator.
  bool delimited = false;

  std::optional<written_number> number(std::size_t cell, char decimal_mark) const {
    return parse_number(cells[cell], {decimal_mark, delimited});
  }
  /// The cells that are numbers with one decimal mark or the other.
  std::size_t count_numbers() const;
  bool is_numeric() const { return !cells.empty() && count_numbers() == cells.size(); }
};

/// `column` counts from 0.
[[noreturn]] void refuse_empty_cell(std::int64_t line, std::size_t column);

/// Goes through the lines of a text, passing over comments. Copy it to keep a place.
class row_reader {
 public:
  row_reader(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  /// False at the end. A blank line, or one of nothing but delimiters, gives a row without cells.
  bool advance();
  /// The same, passing over rows without cells.
  bool advance_to_cells();
  const text_row& row() const { return row_; }
  char delimiter() const { return delimiter_; }

 private:
  void split(std::string_view line);

  std::string_view rest_;
  char delimiter_;
  text_row row_;
};

/// The delimiter that makes numbers of the most lines. Throws `no_tensors` if the text is not a table of numbers.
char find_delimiter(std::string_view text);

}  // namespace kernelscope::io
