#include "timing/profile/assemble.hpp"

#include <set>
#include <tuple>

#include "core/format.hpp"
#include "core/text.hpp"

namespace kernelscope::profiling {
namespace {

std::vector<std::string> warnings_of(const merged_logs& all) {
  std::vector<std::string> warnings;
  warnings.reserve(all.untimed_by_cause.size());
  for (const auto& [cause, count] : all.untimed_by_cause) {
    warnings.push_back(formatted("{} not timed: {}", counted(count, "call"), cause));
  }
  for (const std::string& name : std::set(all.open_names.begin(), all.open_names.end())) {
    warnings.push_back(formatted("\"{}\" is still open, and that call is not counted", printable(name)));
  }
  if (all.tree.overflowed()) {
    warnings.push_back(formatted("a thread passed its limit of {} rows; later names are summed as \"{}\"",
                                 thread_log::most_rows, call_tree::overflow_name));
  }
  return warnings;
}

}  // namespace

profile_report assemble(merged_logs all) {
  const std::vector<call_tree::node>& nodes = all.tree.nodes();
  std::vector<std::vector<std::size_t>> children(nodes.size());
  for (std::size_t id = 1; id < nodes.size(); ++id) children[nodes[id].parent].push_back(id);

  profile_report profile;
  std::vector<std::size_t> row_of(nodes.size());
  std::vector<std::size_t> to_visit(children[call_tree::root].rbegin(), children[call_tree::root].rend());
  while (!to_visit.empty()) {
    const std::size_t id = to_visit.back();
    to_visit.pop_back();
    to_visit.insert(to_visit.end(), children[id].rbegin(), children[id].rend());
    const call_tree::node& sums = nodes[id];
    const int depth = sums.parent == call_tree::root ? 0 : profile.rows[row_of[sums.parent]].depth + 1;
    row_of[id] = profile.rows.size();
    profile.rows.push_back({sums.name, depth, sums.where, sums.calls, sums.untimed_calls,
                            static_cast<double>(sums.nanoseconds) / 1e9,
                            static_cast<double>(sums.durations.percentile(99)) / 1e9, sums.flops, sums.bytes});
  }

  profile.warnings = warnings_of(all);
  profile.dropped_spans = all.dropped_spans;
  profile.spans = std::move(all.spans);
  for (profile_span& span : profile.spans) span.row = row_of[span.row];
  std::sort(profile.spans.begin(), profile.spans.end(), [](const profile_span& a, const profile_span& b) {
    return std::tie(a.start_ns, b.end_ns, a.row) < std::tie(b.start_ns, a.end_ns, b.row);
  });
  return profile;
}

}  // namespace kernelscope::profiling
