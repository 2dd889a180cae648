#include "report/show.hpp"

#include <algorithm>
#include <set>

#include "core/format.hpp"
#include "core/text.hpp"
#include "io/dumps/trace_folder.hpp"

namespace kernelscope::report {
namespace {

using tensor_list = std::vector<const stored_tensor*>;

constexpr std::size_t most_suggestions = 5;

template <class Predicate>
tensor_list those(tensor_list tensors, const Predicate& wanted) {
  std::erase_if(tensors, [&](const stored_tensor* tensor) { return !wanted(*tensor); });
  return tensors;
}

std::size_t shared_ends(std::string_view a, std::string_view b) {
  return (std::ranges::mismatch(a, b).in1 - a.begin()) +
         (std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin());
}

[[noreturn]] void refuse_name(const tensor_set& set, tensor_list tensors, const std::string& name) {
  const auto similarity = [&](const stored_tensor* tensor) {
    return std::pair(tensor->name.find(name) != std::string::npos, shared_ends(tensor->name, name));
  };
  std::ranges::stable_sort(tensors, std::greater<>(), similarity);
  std::set<std::string> listed;
  std::string list;
  for (const stored_tensor* tensor : tensors) {
    if (listed.size() == most_suggestions || !listed.insert(tensor->name).second) continue;
    list.append(list.empty() ? "" : ", ").append(printable(tensor->name));
  }
  fail(printable(set.path), "no tensor is named \"{}\"; {}", printable(name),
       list.empty() ? std::string("there are none") : "expected a name or a glob, such as " + list);
}

tensor_list of_ranks(const tensor_set& set, const number_set& ranks) {
  tensor_list all;
  for (const stored_tensor& tensor : set.tensors) all.push_back(&tensor);
  tensor_list chosen = those(all, [&](const stored_tensor& tensor) { return ranks.contains(tensor.rank.value_or(0)); });
  if (chosen.empty() && !all.empty()) {
    const auto [lowest, highest] = std::ranges::minmax(all, {}, &stored_tensor::rank);
    fail(printable(set.path), "no tensor is from the ranks asked for; expected a rank that it has, from {} to {}",
         lowest->rank.value_or(0), highest->rank.value_or(0));
  }
  return chosen;
}

/// Rows past a trace's count of valid ones hold anything, and `diff` ignores them too.
void leave_out_padding(const stored_tensor& stored, selection& part) {
  const auto declared = stored.attributes.find(io::trace_key::valid_rows);
  if (declared == stored.attributes.end() || part.ranges.empty()) return;
  const std::optional<std::int64_t> valid = parse_integer(declared->second);
  if (valid >= 0) part.ranges[0].count = std::min(part.ranges[0].count, *valid);
}

shown_tensor examine_one(const stored_tensor& stored, const show_request& request, bool with_values) {
  shown_tensor shown{.stored = &stored};
  if (const std::optional<summary> totals = io::stored_summary(stored)) {
    shown.totals = *totals;
    shown.summary_only = true;
    return shown;
  }
  const loaded_tensor loaded = stored.read();
  selection part = select(loaded.view.on(device::host()), request.print.slice, request.print.axes);
  if (request.print.slice.empty()) leave_out_padding(stored, part);
  shown.totals = summarize(part.whole);
  if (!part.is_whole()) {
    shown.slice_totals = summarize(part.view());
    shown.slice = part.text();
  }
  if (with_values) {
    shown.values = take_excerpt(part, request.print, {});
    shown.owner = loaded.owner;
  }
  if (request.histogram) shown.histogram = histogram_of(part.view(), shown.described());
  if (request.heat_map) shown.heat_map = magnitudes_of(part.view());
  if (request.headroom) shown.headroom = headroom_of(part.view(), shown.described());
  return shown;
}

struct chosen_tensors {
  tensor_list tensors;
  /// Whether the user has named it in full, or the set has no other.
  bool is_singled_out = false;
};

chosen_tensors choose_tensors(const tensor_set& set, const show_request& request) {
  const tensor_list candidates = of_ranks(set, request.ranks);
  const bool is_alone = set.tensors.size() == 1;
  if (!request.name) return {candidates, is_alone};
  const std::string& name = *request.name;
  const tensor_list named = those(candidates, [&](const stored_tensor& tensor) { return tensor.name == name; });
  if (!named.empty()) return {named, true};
  const tensor_list matching =
      those(candidates, [&](const stored_tensor& tensor) { return matches_glob(name, tensor.name); });
  if (matching.empty()) refuse_name(set, candidates, name);
  return {matching, is_alone};
}

}  // namespace

show_result examine(const tensor_set& set, const show_request& request) {
  const auto [chosen, is_singled_out] = choose_tensors(set, request);
  const bool charts = request.histogram || request.heat_map;
  const bool is_close_up = is_singled_out || !request.print.slice.empty() || !request.print.axes.empty();
  const bool with_values = request.values || (is_close_up && !charts && !request.headroom);
  const bool is_listing = !is_close_up && !with_values && !charts;
  show_result result{&set, {}, is_listing, request.print};
  for (const stored_tensor* stored : chosen) {
    if (request.progress) request.progress("reading", std::ssize(result.tensors), std::ssize(chosen));
    try {
      result.tensors.push_back(examine_one(*stored, request, with_values));
    } catch (const error& problem) {
      if (chosen.size() == 1) throw;
      result.tensors.push_back({.stored = stored, .error = problem.what()});
    }
  }
  return result;
}

}  // namespace kernelscope::report
