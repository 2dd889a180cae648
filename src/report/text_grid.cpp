#include "report/text_grid.hpp"

#include <algorithm>

#include "print/columns.hpp"

namespace kernelscope::report {
namespace {

/// One very long name overflows its column, and does not push every row apart.
constexpr std::size_t widest_column = 72;

}  // namespace

void text_grid::add_row(std::vector<cell> row) {
  row.resize(columns_.size());
  rows_.push_back(std::move(row));
}

std::string text_grid::text(bool colour) const {
  std::vector<std::size_t> widths(columns_.size());
  std::vector<cell> titles;
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    for (const std::vector<cell>& row : rows_) widths[i] = std::max(widths[i], display_width(row[i].text));
    if (widths[i] > 0) widths[i] = std::clamp(widths[i], display_width(columns_[i].title), widest_column);
    titles.push_back({columns_[i].title});
  }
  const auto line_of = [&](const std::vector<cell>& row) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      const bool red = colour && row[i].alarming && !row[i].text.empty();
      const auto aligned = columns_[i].align == side::left ? aligned_left : aligned_right;
      line.append(red ? alarm_colour : "").append(aligned(row[i].text, widths[i]));
      line.append(red ? plain_colour : "").append("  ");
    }
    return line.erase(line.find_last_not_of(' ') + 1) + "\n";
  };
  std::string result = rows_.empty() ? "" : line_of(titles);
  for (const std::vector<cell>& row : rows_) result += line_of(row);
  return result;
}

}  // namespace kernelscope::report
