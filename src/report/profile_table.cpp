#include <algorithm>

#include "core/format.hpp"
#include "core/text.hpp"
#include "kernelscope/profile.hpp"
#include "print/columns.hpp"
#include "report/units.hpp"

namespace kernelscope {
namespace {

/// Deep recursion must not push the figures off the screen.
constexpr int most_indent_levels = 32;

std::string label_of(const profile_row& row) {
  return std::string(2 * static_cast<std::size_t>(std::min(row.depth, most_indent_levels)), ' ') + printable(row.name);
}

}  // namespace

std::string to_string(const profile_report& profile) {
  if (profile.rows.empty()) return "no section was profiled";
  std::size_t width = 4;
  for (const profile_row& row : profile.rows) width = std::max(width, display_width(label_of(row)));
  const auto line = [width](std::string_view label, const auto&... cells) {
    return aligned_left(label, width) + formatted("  {:<6} {:>9} {:>9} {:>9} {:>9} {:>9} {:>9}", cells...);
  };

  std::string text = line("name", "on", "calls", "total", "mean", "p99", "GFLOP/s", "GB/s");
  for (const profile_row& row : profile.rows) {
    const auto time = [&row](double seconds) { return row.calls > 0 ? report::duration_text(seconds) : "-"; };
    const auto rate = [&row](double amount) {
      return amount > 0 && row.total > 0 ? report::figure_text(amount / row.total / 1e9) : "-";
    };
    text += '\n';
    text += line(label_of(row), report::device_text(row.where), row.calls, time(row.total),
                 time(row.total / static_cast<double>(std::max<std::int64_t>(row.calls, 1))), time(row.p99),
                 rate(row.flops), rate(row.bytes));
    if (row.untimed_calls > 0) text += formatted("  and {} not timed", row.untimed_calls);
  }
  for (const std::string& warning : profile.warnings) text += "\nwarning: " + warning;
  return text;
}

}  // namespace kernelscope
