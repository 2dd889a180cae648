#include "io/formats/text/rows.hpp"

#include <algorithm>

#include "io/formats/text/encoding.hpp"
#include "io/refusal.hpp"

namespace kernelscope::io {
namespace {

/// A tie goes to the earlier. So "1,5" alone is two cells until decimal_mark.cpp knows better, and "1,5<tab>2,5" is two
/// too.
constexpr char delimiters[] = {',', '\t', blanks, ';', '|', ':'};
constexpr int sample_rows = 200;
/// A shorter file may well have more titles than rows.
constexpr int rows_to_judge_prose = 20;

bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\f' || c == '\v'; }

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view no_break_space = "\u00a0";
  while (!text.empty() && (is_blank(text.front()) || text.starts_with(no_break_space))) {
    text.remove_prefix(is_blank(text.front()) ? 1 : no_break_space.size());
  }
  while (!text.empty() && (is_blank(text.back()) || text.ends_with(no_break_space))) {
    text.remove_suffix(is_blank(text.back()) ? 1 : no_break_space.size());
  }
  return text;
}

/// A spreadsheet's "#N/A" starts with the same sign, and must not take the rest of its row along.
std::string_view without_comment(std::string_view line) {
  for (std::size_t at = line.find('#'); at != std::string_view::npos; at = line.find('#', at + 1)) {
    if (at > 0 && !is_blank(line[at - 1])) continue;
    if (!is_missing_value(line.substr(at, line.find_first_of(",;| \t", at) - at))) return line.substr(0, at);
  }
  return line;
}

/// Where the first cell ends. A delimiter in quotes does not count.
std::size_t cell_end(std::string_view line, char delimiter) {
  bool in_quotes = false;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const bool is_delimiter = delimiter == blanks ? is_blank(line[at]) : line[at] == delimiter;
    if (is_delimiter && !in_quotes) return at;
    in_quotes ^= line[at] == '"';
  }
  return line.size();
}

void add_cell(text_row& row, std::string_view cell) {
  if (cell.size() >= 2 && cell.front() == '"' && cell.back() == '"') {
    cell = trimmed(cell.substr(1, cell.size() - 2));
    row.delimited = true;
  }
  if (cell.empty() && row.cells.empty()) {
    ++row.indent;
  } else {
    row.cells.push_back(cell);
  }
}

}  // namespace

std::size_t text_row::count_numbers() const {
  std::size_t count = 0;
  for (std::size_t cell = 0; cell < cells.size(); ++cell) count += number(cell, '.') || number(cell, ',') ? 1 : 0;
  return count;
}

void refuse_empty_cell(std::int64_t line, std::size_t column) {
  refuse("line {}: cell {} is empty; write nan for a missing value", line, column + 1);
}

bool row_reader::advance() {
  while (!rest_.empty()) {
    const std::string_view whole = take_line(rest_), line = without_comment(whole);
    ++row_.line;
    if (line.size() != whole.size() && trimmed(line).empty()) continue;
    split(delimiter_ == blanks ? trimmed(line) : line);
    return true;
  }
  return false;
}

bool row_reader::advance_to_cells() {
  while (advance()) {
    if (!row_.cells.empty()) return true;
  }
  return false;
}

void row_reader::split(std::string_view line) {
  row_.cells.clear();
  row_.indent = 0;
  row_.delimited = delimiter_ == no_delimiter;
  if (trimmed(line).empty()) return;
  while (true) {
    const std::size_t end = cell_end(line, delimiter_);
    // A run of blanks is one delimiter.
    if (end > 0 || delimiter_ != blanks) add_cell(row_, trimmed(line.substr(0, end)));
    if (end == line.size()) break;
    row_.delimited |= delimiter_ != blanks;
    line.remove_prefix(end + 1);
  }
  while (!row_.cells.empty() && row_.cells.back().empty()) row_.cells.pop_back();
}

char find_delimiter(std::string_view text) {
  char best = delimiters[0];
  int most_numeric = 0, rows_of_best = 0;
  std::size_t most_numbers = 0;
  for (const char delimiter : delimiters) {
    int rows = 0, numeric = 0;
    std::size_t numbers = 0;
    for (row_reader reader(text, delimiter); rows < sample_rows && reader.advance_to_cells(); ++rows) {
      const std::size_t count = reader.row().count_numbers();
      numeric += count == reader.row().cells.size() ? 1 : 0;
      numbers += count;
    }
    // With no numeric row at all, the best guess still lets the message point at the right cell.
    if (numeric > most_numeric || (most_numeric == 0 && numbers > most_numbers)) {
      best = delimiter;
      most_numeric = numeric;
      most_numbers = numbers;
      rows_of_best = rows;
    }
  }
  if (most_numbers == 0 ||
      (rows_of_best >= rows_to_judge_prose && most_numbers * 4 < static_cast<std::size_t>(rows_of_best))) {
    row_reader first(text, no_delimiter);
    throw no_tensors(first.advance_to_cells() ? "text, but not a table of numbers: it starts " +
                                                    quoted_excerpt(first.row().cells[0].substr(0, 40))
                                              : "empty: it has only blank lines and comments");
  }
  return best;
}

}  // namespace kernelscope::io
