#include "io/formats/text/decimal_mark.hpp"

#include "io/refusal.hpp"
#include "io/stored_array.hpp"

namespace kernelscope::io {
namespace {

struct comma_counts {
  std::uint64_t rows = 0, commas = 0;
  bool must_be_decimal = false;
};

/// "1,05", "-0,5" and "1,5e3" are no pairs of integers.
bool has_decimal_comma(std::string_view line) {
  const std::string_view after = line.substr(line.find(',') + 1);
  return (after.size() > 1 && after[0] == '0') || line.starts_with("-0,") || !is_whole(after);
}

/// Unset unless each line could be one number with a decimal comma. The readers are at the same line, whole and split.
std::optional<comma_counts> count_lone_commas(row_reader lines, row_reader cells) {
  comma_counts counts;
  do {
    const std::string_view line = lines.row().cells[0];
    if (!lines.row().number(0, ',') || line.starts_with(',') || line.ends_with(',')) return std::nullopt;
    ++counts.rows;
    if (line.find(',') == std::string_view::npos) continue;
    // In quotes, a comma separates nothing.
    if (cells.row().cells.size() == 1) return std::nullopt;
    ++counts.commas;
    counts.must_be_decimal |= has_decimal_comma(line);
  } while (lines.advance_to_cells() && cells.advance_to_cells());
  return counts;
}

row_reader whole_lines_from(std::string_view text, std::int64_t line) {
  row_reader lines(text, no_delimiter);
  while (lines.advance()) {
    if (lines.row().line >= line) break;
  }
  return lines;
}

std::string comma_doubt(bool is_decimal, std::uint64_t rows) {
  const char* const reading = is_decimal ? "decimal" : "two columns";
  const char* const other_columns = is_decimal ? ",2" : "";
  return formatted(
      "ambiguous: the commas may be decimal or may separate two columns; read as {}. For the other reading give "
      "--shape "
      "{}{}",
      reading, rows, other_columns);
}

/// What the cells of a table show of its decimal mark.
struct mark_evidence {
  std::optional<char> proven;
  /// The first cell that is a number with either mark.
  std::string_view ambiguous;
  std::int64_t ambiguous_line = 0;
  bool has_whole_numbers = false;

  void add(const text_row& row, std::size_t cell) {
    const std::string_view text = row.cells[cell];
    has_whole_numbers |= is_whole(text);
    if (text.find_first_of(".,") == std::string_view::npos) return;
    const bool with_point = row.number(cell, '.').has_value(), with_comma = row.number(cell, ',').has_value();
    if (with_point != with_comma) {
      proven = with_point ? '.' : ',';
      return;
    }
    // "1.#INF" is a word.
    if (!with_point || !ambiguous.empty() || text.find('#') != std::string_view::npos) return;
    ambiguous = text;
    ambiguous_line = row.line;
  }
};

mark_evidence gather_mark_evidence(const table_layout& layout) {
  mark_evidence evidence;
  row_reader reader = layout.data;
  do {
    for (std::size_t cell = layout.indexed ? 1 : 0; cell < reader.row().cells.size(); ++cell) {
      evidence.add(reader.row(), cell);
      if (evidence.proven) return evidence;
    }
  } while (reader.advance_to_cells());
  return evidence;
}

/// For a table in which every mark may be decimal or may separate thousands.
char guess_decimal_mark(const mark_evidence& evidence, table_layout& layout, const load_options& options) {
  const char mark = evidence.ambiguous[evidence.ambiguous.find_first_of(".,")], delimiter = layout.data.delimiter();
  const char other_mark = mark == '.' ? ',' : '.';
  // Whoever writes a thousand as 1.000 has decimal commas, and so does not separate cells with commas.
  if (mark == '.' && (delimiter == ',' || delimiter == ':')) return '.';
  if (delimiter == no_delimiter) return ',';
  if (options.type) return is_floating(*options.type) ? mark : other_mark;

  const std::string doubt = formatted("line {}: {} is ambiguous: '{}' may be a decimal mark or a thousands separator",
                                      evidence.ambiguous_line, quoted_excerpt(evidence.ambiguous), mark);
  if (mark == ',' || evidence.has_whole_numbers) refuse("{}; give --dtype f64 or --dtype i64", doubt);
  if (delimiter == ';') layout.doubts.push_back(doubt + "; read as decimal. For the other reading give --dtype i64");
  return '.';
}

}  // namespace

void choose_meaning_of_commas(table_layout& layout, std::string_view text, const load_options& options) {
  const row_reader lines = whole_lines_from(text, layout.data.row().line);
  const std::optional<comma_counts> counts = count_lone_commas(lines, layout.data);
  if (!counts || counts->commas == 0) return;

  const bool is_decimal = options.shape ? checked_count(*options.shape) == counts->rows : counts->must_be_decimal;
  const bool every_line_has_one = counts->commas == counts->rows;
  if (!is_decimal && !every_line_has_one) {
    refuse(
        "ambiguous: only some lines have a comma, so rows are short or commas are decimal; for the latter give --shape "
        "{}",
        counts->rows);
  }
  if (!options.shape && every_line_has_one) layout.doubts.push_back(comma_doubt(is_decimal, counts->rows));
  if (is_decimal) layout.data = lines;
}

void choose_decimal_mark(table_layout& layout, const load_options& options) {
  const mark_evidence evidence = gather_mark_evidence(layout);
  if (evidence.proven) {
    layout.decimal_mark = *evidence.proven;
  } else if (!evidence.ambiguous.empty()) {
    layout.decimal_mark = guess_decimal_mark(evidence, layout, options);
  }
}

}  // namespace kernelscope::io
