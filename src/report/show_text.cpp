#include <algorithm>
#include <set>

#include "core/format.hpp"
#include "core/text.hpp"
#include "print/columns.hpp"
#include "report/show.hpp"
#include "report/show_charts.hpp"
#include "report/text_grid.hpp"
#include "trace/format/trace_format.hpp"

namespace kernelscope::report {
namespace {

using side = text_grid::side;

std::string attribute(const stored_tensor& tensor, const char* key) {
  const auto found = tensor.attributes.find(key);
  return found == tensor.attributes.end() ? "" : printable(found->second);
}

std::size_t rank_count(const tensor_set& set) {
  std::set<std::optional<int>> ranks;
  for (const stored_tensor& tensor : set.tensors) ranks.insert(tensor.rank);
  return ranks.size();
}

bool has_several_steps(const tensor_set& set) {
  const auto differ = [](const stored_tensor& a, const stored_tensor& b) {
    return attribute(a, io::trace_key::step) != attribute(b, io::trace_key::step);
  };
  return std::ranges::adjacent_find(set.tensors, differ) != set.tensors.end();
}

text_grid::cell note_on(const shown_tensor& tensor) {
  const stored_tensor& stored = *tensor.stored;
  if (!tensor.error.empty()) return {"unreadable", true};
  if (const std::string alarm = attribute(stored, io::trace_key::alarm); !alarm.empty()) {
    return {formatted("alarm: {} at {}", attribute(stored, io::trace_key::alarm_value),
                      attribute(stored, io::trace_key::alarm_index)),
            true};
  }
  const std::string rows = attribute(stored, io::trace_key::valid_rows);
  const char* joint = tensor.summary_only && !rows.empty() ? ", " : "";
  return {formatted("{}{}{}{}", tensor.summary_only ? "summary only" : "", joint,
                    rows.empty() ? "" : "valid rows: ", rows)};
}

void add_statistics(std::vector<text_grid::cell>& row, const summary& totals) {
  const auto figure = [&](double value) { return totals.finite_count > 0 ? formatted("{:.4g}", value) : "-"; };
  const auto extreme = [&](scalar value) {
    return is_floating(value.type) || totals.finite_count == 0 ? figure(value) : to_string(value);
  };
  const auto count = [](std::int64_t number) { return number > 0 ? std::to_string(number) : ""; };
  row.insert(row.end(), {{extreme(totals.min)},
                         {extreme(totals.max)},
                         {figure(totals.mean)},
                         {figure(totals.stddev)},
                         {totals.zero_count > 0 ? share_text(totals.zero_count, totals.count) : ""},
                         {count(totals.nan_count), true},
                         {count(totals.inf_count), true}});
}

std::string table_text(const show_result& result, bool colour) {
  std::vector<text_grid::column> columns{{"rank"},
                                         {"step"},
                                         {"name", side::left},
                                         {"shape", side::left},
                                         {"dtype", side::left},
                                         {"min"},
                                         {"max"},
                                         {"mean"},
                                         {"std"},
                                         {"zeros"},
                                         {"nan"},
                                         {"inf"}};
  const auto measured = std::ranges::find_if(result.tensors, [](const auto& each) { return !each.headroom.empty(); });
  if (measured != result.tensors.end()) {
    for (const headroom& each : measured->headroom)
      columns.push_back({formatted("{} over/vanish", info(each.type).name)});
  }
  columns.push_back({"", side::left});
  text_grid grid(columns);
  const bool ranks = rank_count(*result.set) > 1, steps = has_several_steps(*result.set);
  for (const shown_tensor& tensor : result.tensors) {
    const stored_tensor& stored = *tensor.stored;
    std::vector<text_grid::cell> row{{ranks && stored.rank ? std::to_string(*stored.rank) : ""},
                                     {steps ? attribute(stored, io::trace_key::step) : ""},
                                     {printable(stored.name)},
                                     {to_string(stored.shape)},
                                     {info(stored.type).name}};
    if (tensor.error.empty()) add_statistics(row, tensor.described());
    for (const headroom& each : tensor.headroom) {
      row.push_back({formatted("{} / {}", share_text(each.overflow_count, tensor.described().finite_count),
                               share_text(each.vanish_count, tensor.described().finite_count)),
                     each.overflow_count > 0});
    }
    row.resize(columns.size() - 1);
    row.push_back(note_on(tensor));
    grid.add_row(std::move(row));
  }
  const tensor_set& set = *result.set;
  const std::string all = counted(std::ssize(set.tensors), "tensor");
  return formatted("{}: {}, {}{}{}\n", printable(set.path), printable(set.format),
                   result.tensors.size() < set.tensors.size() ? formatted("{} of {}", result.tensors.size(), all) : all,
                   ranks ? formatted(" from {} ranks", rank_count(set)) : "",
                   set.ordered ? ", in execution order" : "") +
         grid.text(colour);
}

std::string section_text(const shown_tensor& tensor, const print_options& options, bool with_rank, bool colour) {
  const stored_tensor& stored = *tensor.stored;
  std::string text = with_rank && stored.rank ? formatted("[rank {}] ", *stored.rank) : "";
  text += printable(stored.name) + "  ";
  if (!tensor.error.empty())
    return text + formatted("{} {}  not shown\n", to_string(stored.shape), info(stored.type).name);
  text += to_string(tensor.totals) + "\n";
  std::string attributes;
  for (const auto& [key, value] : stored.attributes) {
    attributes += formatted("{}{} {}", attributes.empty() ? "" : "  ", printable(key), printable(value));
  }
  if (!attributes.empty()) text += attributes + "\n";
  if (tensor.summary_only) return text + "no values: watch mode recorded only this summary\n";
  if (tensor.slice_totals) text += formatted("{}  {}\n", tensor.slice, to_string(*tensor.slice_totals));
  if (tensor.values) text += value_table(*tensor.values, options, colour, {});
  const summary& described = tensor.described();
  if (tensor.histogram) text.append("\n").append(histogram_text(*tensor.histogram, described));
  if (tensor.heat_map) {
    text.append("\n").append(heat_map_text(*tensor.heat_map, described.shape, colour));
    if (tensor.slice_totals) text += "indices count from the start of the slice\n";
  }
  if (!tensor.headroom.empty()) text.append("\n").append(headroom_text(tensor.headroom, described, colour));
  return text;
}

}  // namespace

std::string show_text(const show_result& result, bool colour) {
  std::string text;
  if (result.as_table || result.tensors.empty()) {
    text = table_text(result, colour);
  } else {
    const bool with_rank = rank_count(*result.set) > 1;
    for (const shown_tensor& tensor : result.tensors) {
      text.append(text.empty() ? "" : "\n").append(section_text(tensor, result.print, with_rank, colour));
    }
  }
  // Last, where they are still on the screen after a long table.
  for (const std::string& warning : result.set->warnings) {
    text += formatted("{}warning:{} {}\n", colour ? alarm_colour : "", colour ? plain_colour : "", printable(warning));
  }
  return text;
}

}  // namespace kernelscope::report
