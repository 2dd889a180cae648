#include "io/formats/text/table.hpp"

#include <algorithm>

#include "io/formats/text/decimal_mark.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

/// Whether the cells are 0, 1, 2, ..., which is how pandas names columns that have no names.
bool counts_from_zero(const text_row& row) {
  for (std::size_t cell = 0; cell < row.cells.size(); ++cell) {
    if (row.cells[cell] != std::to_string(cell)) return false;
  }
  return true;
}

/// Full-width digits count too.
bool starts_with_digit(std::string_view text) {
  return (text >= "0" && text < ":") || (text >= "\uff10" && text < "\uff1a");
}

/// Whether a line before the data may be a row of it with a bad cell, and so must not pass as a title.
bool resembles_data(const text_row& row, const text_row& data) {
  if (row.cells.size() != data.cells.size() && row.indent + row.cells.size() != data.indent + data.cells.size())
    return false;
  std::size_t like_numbers = 0;
  for (std::size_t index = 0; index < row.cells.size(); ++index) {
    const std::string_view cell = row.cells[index];
    const std::size_t digit = cell.find_first_not_of("+-.,([$");
    const bool starts_as_number = digit != std::string_view::npos && starts_with_digit(cell.substr(digit)) &&
                                  cell.find(' ') == std::string_view::npos;
    like_numbers += starts_as_number || is_missing_value(cell) || row.number(index, '.') ? 1 : 0;
  }
  return like_numbers * 2 >= row.cells.size();
}

[[noreturn]] void refuse_cell(const text_row& row) {
  std::size_t cell = 0;
  while (row.number(cell, '.') || row.number(cell, ',')) ++cell;
  if (row.cells[cell].empty()) refuse_empty_cell(row.line, row.indent + cell);
  refuse("line {}: {} is not a number; if the line is a title, start it with #", row.line,
         quoted_excerpt(row.cells[cell]));
}

void advance_to_numbers(row_reader& data) {
  row_reader partly_numeric = data;
  while (data.advance_to_cells()) {
    if (data.row().is_numeric()) return;
  }
  while (partly_numeric.advance_to_cells()) {
    if (partly_numeric.row().count_numbers() > 0) break;
  }
  refuse_cell(partly_numeric.row());
}

/// That is how a missing value is written at the top of one column.
bool is_empty_first_cell(const text_row& row, const text_row& data) {
  return data.cells.size() == 1 && row.indent == 1 && row.line + 1 == data.line;
}

bool may_hold_values(const text_row& title, const text_row& data) {
  if (title.count_numbers() > 0) return true;
  return data.cells.size() == 1 && title.cells[0].find_first_of("0123456789") != std::string_view::npos;
}

/// Moves to the first row of numbers, and returns the row before it, which has no cells if there is none.
text_row skip_titles(table_layout& layout) {
  row_reader titles = layout.data;
  advance_to_numbers(layout.data);
  const text_row& data = layout.data.row();
  text_row header;
  bool warned = false;
  while (titles.advance() && titles.row().line < data.line) {
    const text_row& row = titles.row();
    if (row.cells.empty()) {
      if (is_empty_first_cell(row, data))
        layout.doubts.push_back(formatted("line {} is empty, and was skipped", row.line));
      continue;
    }
    header = row;
    if (resembles_data(header, data)) refuse_cell(header);
    if (!warned && may_hold_values(header, data)) {
      layout.doubts.push_back(formatted("line {} has numbers, but was skipped as a title", header.line));
      warned = true;
    }
  }
  return header;
}

/// pandas writes "0,1,2" above columns without names. Under it come floats, or rows that start with their index.
void skip_numbered_header(table_layout& layout, text_row& header) {
  const text_row first = layout.data.row();
  row_reader rest = layout.data;
  if (!counts_from_zero(first) || !rest.advance_to_cells()) return;
  const row_reader second = rest;
  if (first.indent != second.row().indent + 1) {
    if (first.cells.size() < 2 || !header.cells.empty() || first.cells.size() != second.row().cells.size()) return;
    do {
      if (std::any_of(rest.row().cells.begin(), rest.row().cells.end(), is_whole)) return;
    } while (rest.advance_to_cells());
    layout.doubts.push_back(
        formatted("line {} counts from 0 above floats, and was skipped as column names", first.line));
  }
  header = first;
  layout.data = second;
}

}  // namespace

table_layout find_layout(std::string_view text, const load_options& options) {
  table_layout layout{row_reader(text, find_delimiter(text))};
  text_row header = skip_titles(layout);
  if (layout.data.delimiter() != ':') skip_numbered_header(layout, header);
  const text_row& first = layout.data.row();
  layout.indexed =
      layout.data.delimiter() == ':' ||
      (header.indent == first.indent + 1 && header.cells.size() + 1 == first.cells.size() && first.cells.size() > 1);
  if (!layout.indexed && layout.data.delimiter() != blanks && header.cells.size() > first.cells.size()) {
    layout.doubts.push_back(formatted("line {} names {} columns, and the rows have {}", header.line,
                                      header.cells.size(), first.cells.size()));
  }
  const bool may_be_one_column = !layout.indexed && layout.data.delimiter() == ',' && header.cells.size() < 2;
  if (may_be_one_column) choose_meaning_of_commas(layout, text, options);
  choose_decimal_mark(layout, options);
  return layout;
}

}  // namespace kernelscope::io
