#include "report/show_charts.hpp"

#include <algorithm>
#include <cmath>

#include "core/format.hpp"
#include "core/layout.hpp"
#include "core/text.hpp"
#include "print/columns.hpp"
#include "report/text_grid.hpp"

namespace kernelscope::report {
namespace {

constexpr std::int64_t longest_bar = 40;
/// Zero, then equal steps up to the largest magnitude.
constexpr std::string_view shades = " .:-=+*#%@";
/// The same steps in the 256-colour palette, from dark blue to yellow.
constexpr int shade_colours[] = {0, 18, 20, 26, 31, 36, 71, 112, 184, 226};
constexpr std::size_t cells_between_labels = 16;

/// With the fewest digits at which each edge is right to a twentieth of a bin.
std::vector<std::string> edge_texts(const std::vector<double>& edges) {
  const double width = edges[1] - edges[0], size = std::max(std::abs(edges.front()), std::abs(edges.back()));
  const int digits = width > 0 && std::isfinite(width) ? static_cast<int>(std::log10(size / width)) + 3 : 9;
  std::vector<std::string> texts;
  texts.reserve(edges.size());
  for (const double edge : edges) texts.push_back(formatted("{:.{}g}", edge, std::clamp(digits, 3, 17)));
  return texts;
}

std::string shade_text(std::size_t level, std::size_t width, bool colour) {
  if (!colour || level == 0) return std::string(width, shades[level]);
  // The character stays, in its background's colour, for whoever copies the map as text.
  return formatted("\x1b[38;5;{0};48;5;{0}m{1}{2}", shade_colours[level], std::string(width, shades[level]),
                   plain_colour);
}

std::string cell_text(double cell, double peak, std::size_t width, bool colour) {
  if (!std::isfinite(cell)) {
    return formatted("{}{}{}", colour ? alarm_colour : "", std::string(width, std::isnan(cell) ? 'N' : 'I'),
                     colour ? plain_colour : "");
  }
  const double level = cell == 0 ? 0 : std::max(1.0, std::ceil(cell / peak * (shades.size() - 1)));
  return shade_text(static_cast<std::size_t>(level), width, colour);
}

std::string count_text(std::int64_t part, std::int64_t whole) {
  return part == 0 ? "0" : formatted("{} ({})", part, share_text(part, whole));
}

}  // namespace

std::string share_text(std::int64_t part, std::int64_t whole) {
  if (part == 0 || part == whole) return part == 0 ? "0%" : "100%";
  const double percent = 100.0 * static_cast<double>(part) / static_cast<double>(whole);
  return percent < 0.1 ? "<0.1%" : percent > 99.9 ? ">99.9%" : formatted("{:.1f}%", percent);
}

std::string histogram_text(const histogram& bins, const summary& totals) {
  if (bins.counts.empty()) return "histogram: no finite values\n";
  const std::vector<std::string> edges = edge_texts(bins.edges);
  const std::int64_t tallest = std::ranges::max(bins.counts);
  text_grid grid({{bins.by_value ? "value" : "from"}, {"to"}, {"count"}, {"", text_grid::side::left}});
  for (std::size_t i = 0; i < bins.counts.size(); ++i) {
    const std::int64_t length = bins.counts[i] * longest_bar / tallest;
    grid.add_row({{bins.by_value ? formatted("{:.0f}", bins.edges[i]) : edges[i]},
                  {bins.by_value ? "" : edges[i + 1]},
                  {std::to_string(bins.counts[i])},
                  {length == 0 && bins.counts[i] > 0 ? "." : std::string(length, '#')}});
  }
  const std::int64_t left_out = totals.count - totals.finite_count;
  return grid.text(false) + (left_out > 0 ? formatted("not counted: {} NaN or inf\n", left_out) : "");
}

std::string heat_map_text(const magnitude_map& map, const dims& shape, bool colour) {
  if (map.cells.empty()) return "heat map: no elements\n";
  double peak = 0;
  for (const std::vector<double>& row : map.cells) {
    for (const double cell : row) peak = std::isfinite(cell) ? std::max(peak, cell) : peak;
  }
  const std::size_t across = map.cells[0].size(), width = across <= 32 ? 2 : 1;
  std::vector<std::string> labels;
  std::size_t indent = 0;
  for (std::int64_t row = 0; row < map.rows; row += map.cell_rows) {
    const dims index = unravel(row * map.columns, shape);
    std::string label = "[";
    for (int axis = 0; axis + 1 < shape.size(); ++axis) label += formatted("{}, ", index[axis]);
    labels.push_back(label + ":]");
    indent = std::max(indent, labels.back().size());
  }
  std::string text(indent + 2, ' ');
  for (std::size_t cell = 0; cell < across; cell += cells_between_labels / width) {
    text += aligned_left(std::to_string(cell * map.cell_columns), cells_between_labels);
  }
  text.erase(text.find_last_not_of(' ') + 1).append("\n");
  for (std::size_t row = 0; row < map.cells.size(); ++row) {
    text += aligned_right(labels[row], indent) + " |";
    for (const double cell : map.cells[row]) text += cell_text(cell, peak, width, colour);
    text += "|\n";
  }
  std::string ramp;
  for (std::size_t level = 1; level < shades.size(); ++level) ramp += shade_text(level, 1, colour);
  return text + formatted("largest magnitude in each {} x {}\nblank is 0, {} rises to {:.4g}, N is NaN, I is inf\n",
                          counted(map.cell_rows, "row"), counted(map.cell_columns, "column"), ramp, peak);
}

std::string headroom_text(const std::vector<headroom>& rows, const summary& totals, bool colour) {
  text_grid grid(
      {{"as", text_grid::side::left}, {"headroom"}, {"overflow"}, {"vanish"}, {"subnormal"}, {"vanish if scaled"}});
  for (const headroom& row : rows) {
    grid.add_row({{info(row.type).name},
                  {std::isfinite(row.factor) ? formatted("{:.4g}x", row.factor) : "any"},
                  {count_text(row.overflow_count, totals.finite_count), row.overflow_count > 0},
                  {count_text(row.vanish_count, totals.finite_count)},
                  {count_text(row.subnormal_count, totals.finite_count)},
                  {count_text(row.scaled_vanish_count, totals.finite_count)}});
  }
  return grid.text(colour);
}

}  // namespace kernelscope::report
