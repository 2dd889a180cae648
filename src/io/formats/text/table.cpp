#include "io/formats/text/table.hpp"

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
  const bool one_column = layout.data.row().cells.size() == 1;
  while (titles.advance() && titles.row().line < layout.data.row().line) {
    if (titles.row().cells.empty()) {
      const bool stands_for_value =
          one_column && titles.row().indent == 1 && titles.row().line + 1 == layout.data.row().line;
      if (stands_for_value) layout.doubts.push_back(formatted("line {} is empty, and was skipped", titles.row().line));
      continue;
    }
    header = titles.row();
    if (resembles_data(header, layout.data.row())) refuse_cell(header);
    const bool may_hold_value = one_column && header.cells[0].find_first_of("0123456789") != std::string_view::npos;
    if (!warned && (header.count_numbers() > 0 || may_hold_value)) {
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
  row_reader lines(text, no_delimiter);
  while (lines.advance() && lines.row().line < layout.data.row().line) {
  }
  std::uint64_t rows = 0, commas = 0;
  bool must_be_decimal = false;
  row_reader reader = lines, cells = layout.data;
  do {
    const std::string_view line = reader.row().cells[0];
    if (!reader.row().number(0, ',') || line.starts_with(',') || line.ends_with(',')) return;
    ++rows;
    const std::size_t comma = line.find(',');
    if (comma == std::string_view::npos) continue;
    // In quotes, a comma separates nothing.
    if (cells.row().cells.size() == 1) return;
    ++commas;
    const std::string_view after = line.substr(comma + 1);
    must_be_decimal |= (after.size() > 1 && after[0] == '0') || line.starts_with("-0,") || !is_whole(after);
  } while (reader.advance_to_cells() && cells.advance_to_cells());
  if (commas == 0) return;

  const bool decimal = options.shape ? checked_count(*options.shape) == rows : must_be_decimal;
  if (!decimal && commas != rows) {
    refuse(
        "ambiguous: only some lines have a comma, so rows are short or commas are decimal; for the latter give --shape "
        "{}",
        rows);
  }
  if (!options.shape && commas == rows) {
    layout.doubts.push_back(
        formatted("ambiguous: the commas may be decimal or may separate two columns; read as {}. For the other reading "
                  "give --shape {}{}",
                  decimal ? "decimal" : "two columns", rows, decimal ? ",2" : ""));
  }
  if (decimal) layout.data = lines;
}

/// The first cell that only one mark explains decides. Cells like "1.234" and "1,234" do not.
void settle_decimal_mark(table_layout& layout, const load_options& options) {
  std::string_view doubtful;
  std::int64_t doubtful_line = 0;
  bool any_whole = false;
  row_reader reader = layout.data;
  do {
    const text_row& row = reader.row();
    for (std::size_t cell = layout.indexed ? 1 : 0; cell < row.cells.size(); ++cell) {
      any_whole |= is_whole(row.cells[cell]);
      if (row.cells[cell].find_first_of(".,") == std::string_view::npos) continue;
      const bool with_point = row.number(cell, '.').has_value(), with_comma = row.number(cell, ',').has_value();
      if (with_point != with_comma) {
        layout.decimal_mark = with_point ? '.' : ',';
        return;
      }
      if (with_point && doubtful.empty() && row.cells[cell].find('#') == std::string_view::npos) {
        doubtful = row.cells[cell];
        doubtful_line = row.line;
      }
    }
  } while (reader.advance_to_cells());
  if (doubtful.empty()) return;

  const char mark = doubtful[doubtful.find_first_of(".,")], delimiter = reader.delimiter();
  // Whoever writes a thousand as 1.000 has decimal commas, and so does not separate cells with commas.
  if (mark == '.' && (delimiter == ',' || delimiter == ':')) return;
  if (options.type || delimiter == no_delimiter) {
    layout.decimal_mark = delimiter != no_delimiter && is_floating(*options.type) == (mark == '.') ? '.' : ',';
    return;
  }
  const std::string doubt = formatted("line {}: {} is ambiguous: '{}' may be a decimal mark or a thousands separator",
                                      doubtful_line, quoted_excerpt(doubtful), mark);
  if (mark == ',' || any_whole) refuse("{}; give --dtype f64 or --dtype i64", doubt);
  if (delimiter == ';') layout.doubts.push_back(doubt + "; read as decimal. For the other reading give --dtype i64");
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
  settle_decimal_mark(layout, options);
  return layout;
}

}  // namespace kernelscope::io
