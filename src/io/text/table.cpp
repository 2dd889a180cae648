#include "io/text/table.hpp"

#include <algorithm>

#include "io/refusal.hpp"
#include "io/stored_array.hpp"

namespace kernelscope::io {
namespace {

/// Whether the cells are 0, 1, 2, ..., which is how pandas names columns that have no names.
bool counts_from_zero(const text_row& row) {
  for (std::size_t cell = 0; cell < row.cells.size(); ++cell) {
    if (row.cells[cell] != std::to_string(cell)) return false;
  }
  return true;
}

bool is_whole(std::string_view cell) { return cell.find_first_not_of("+-0123456789") == std::string_view::npos; }

/// Whether a line before the data may be a row of it with a bad cell, and so must not pass as a title.
bool resembles_data(const text_row& row, const text_row& data) {
  if (row.cells.size() != data.cells.size() && row.indent + row.cells.size() != data.indent + data.cells.size())
    return false;
  std::size_t like_numbers = 0;
  for (std::size_t index = 0; index < row.cells.size(); ++index) {
    const std::string_view cell = row.cells[index];
    const std::size_t digit = cell.find_first_not_of("+-.,([$");
    const bool starts_as_number = digit != std::string_view::npos && cell[digit] >= '0' && cell[digit] <= '9' &&
                                  cell.find(' ') == std::string_view::npos;
    like_numbers += starts_as_number || is_missing_value(cell) || row.number(index, '.') ? 1 : 0;
  }
  return like_numbers * 2 >= row.cells.size();
}

[[noreturn]] void refuse_cell(const text_row& row) {
  std::size_t cell = 0;
  while (row.number(cell, '.') || row.number(cell, ',')) ++cell;
  refuse("line {}: {} is not a number; if the line is a title, start it with #", row.line,
         quoted_excerpt(row.cells[cell]));
}

/// Moves to the first row of numbers, and returns the row before it, which has no cells if there is none.
text_row skip_titles(table_layout& layout) {
  row_reader titles = layout.data, partly_numeric = titles;
  bool found = false;
  while (!found && layout.data.advance_to_cells()) found = layout.data.row().is_numeric();
  if (!found) {
    while (partly_numeric.advance_to_cells() && partly_numeric.row().count_numbers() == 0) {
    }
    refuse_cell(partly_numeric.row());
  }
  text_row header;
  bool warned = false;
  while (titles.advance_to_cells() && titles.row().line < layout.data.row().line) {
    header = titles.row();
    if (resembles_data(header, layout.data.row())) refuse_cell(header);
    if (!warned && header.count_numbers() > 0) {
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

/// "1,5" on every line is one column with decimal commas, or two columns of integers.
void settle_lone_commas(table_layout& layout, const text_row& header, std::string_view text,
                        const load_options& options) {
  if (layout.data.delimiter() != ',' || header.cells.size() >= 2) return;
  std::uint64_t rows = 0;
  bool must_be_decimal = false;
  row_reader reader = layout.data;
  do {
    const auto& cells = reader.row().cells;
    if (cells.size() != 2 || reader.row().indent != 0 || !is_whole(cells[0]) || cells[1].empty()) return;
    const std::string_view joined(cells[0].data(), cells[1].data() + cells[1].size() - cells[0].data());
    if (!parse_number(joined, {','}) || cells[1][0] < '0' || cells[1][0] > '9') return;
    must_be_decimal |= (cells[1].size() > 1 && cells[1][0] == '0') || cells[0] == "-0" || !is_whole(cells[1]);
    ++rows;
  } while (reader.advance_to_cells());

  const bool decimal = options.shape ? element_count(*options.shape) == rows : must_be_decimal;
  if (!options.shape) {
    layout.doubts.push_back(
        formatted("ambiguous: the commas may be decimal or may separate two columns; read as {}. For the other reading "
                  "give --shape {}{}",
                  decimal ? "decimal" : "two columns", rows, decimal ? ",2" : ""));
  }
  if (!decimal) return;
  const std::int64_t first_line = layout.data.row().line;
  layout.data = row_reader(text, ';');
  while (layout.data.advance() && layout.data.row().line < first_line) {
  }
}

/// The first cell that only one mark explains decides. Cells like "1.234" and "1,234" do not.
char find_decimal_mark(row_reader reader, const load_options& options) {
  std::string_view doubtful;
  std::int64_t doubtful_line = 0;
  do {
    const text_row& row = reader.row();
    for (std::size_t cell = 0; cell < row.cells.size(); ++cell) {
      if (row.cells[cell].find_first_of(".,") == std::string_view::npos) continue;
      const bool with_point = row.number(cell, '.').has_value(), with_comma = row.number(cell, ',').has_value();
      if (with_point != with_comma) return with_point ? '.' : ',';
      if (with_point && doubtful.empty() && row.cells[cell].find('#') == std::string_view::npos) {
        doubtful = row.cells[cell];
        doubtful_line = row.line;
      }
    }
  } while (reader.advance_to_cells());
  if (doubtful.empty()) return '.';
  const char mark = doubtful[doubtful.find_first_of(".,")];
  // Only a locale that separates cells with semicolons writes a thousand as 1.000.
  if (mark == '.' && reader.delimiter() != ';') return '.';
  if (options.type) return is_floating(*options.type) == (mark == '.') ? '.' : ',';
  refuse(
      "line {}: {} is ambiguous: '{}' may be a decimal mark or a thousands separator; give --dtype f64 or --dtype i64",
      doubtful_line, quoted_excerpt(doubtful), mark);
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
  if (!layout.indexed) settle_lone_commas(layout, header, text, options);
  layout.decimal_mark = find_decimal_mark(layout.data, options);
  return layout;
}

}  // namespace kernelscope::io
