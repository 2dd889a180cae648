#include <unordered_map>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/match/rule.hpp"
#include "diff/match/stages.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// The free entry that a pattern matches, for each value of its placeholders, step and repeat.
using matches = std::map<std::tuple<bindings, std::int64_t, std::int64_t>, std::size_t>;

/// Finds names without a scan, since a generated map has a rule for each tensor.
using entries_by_name = std::unordered_map<std::string_view, indices>;

entries_by_name index_names(const tensor_index& side) {
  entries_by_name names;
  for (std::size_t index = 0; index < side.entries.size(); ++index) {
    const entry& tensor = side.entries[index];
    names[tensor.stem].push_back(index);
    if (tensor.stem != tensor.name()) names[tensor.name()].push_back(index);
  }
  return names;
}

matches find_matches(const matching& state, std::size_t which, const entries_by_name& names,
                     const name_pattern& pattern) {
  matches found;
  std::map<bindings, std::int64_t> repeats;
  const bool by_step = state.side(reference_side).is_stepped && state.side(run_side).is_stepped;
  const auto add = [&](const bindings& values, std::size_t index) {
    const entry& tensor = state.at(which, index);
    if (!state.is_free(which, index)) return;
    found[{values, by_step ? tensor.step.value_or(-1) : 0, by_step ? tensor.occurrence : repeats[values]++}] = index;
  };
  if (const auto name = pattern.literal()) {
    if (const auto known = names.find(*name); known != names.end()) {
      for (const std::size_t index : known->second) add({}, index);
    }
    return found;
  }
  for (std::size_t index = 0; index < state.size(which); ++index) {
    const entry& tensor = state.at(which, index);
    auto values = pattern.match(tensor.stem);
    // The first of a repeated name has no number, and a pattern such as "attn#{n}" must see it as "attn#1".
    if (!values) values = pattern.match(tensor.stem == tensor.name() ? tensor.name() + "#1" : tensor.name());
    if (values) add(*values, index);
  }
  return found;
}

/// Returns why the rule did nothing, or an empty string.
std::string link_by_rule(matching& state, const rule& one, const std::array<entries_by_name, 2>& names) {
  std::array<std::vector<matches>, 2> found;
  for (const std::size_t which : {reference_side, run_side}) {
    for (const name_pattern& pattern : one.names[which]) {
      if (found[which].emplace_back(find_matches(state, which, names[which], pattern)).empty()) {
        return formatted("matches nothing in the {}", which == run_side ? "run" : "reference");
      }
    }
  }
  const std::size_t links_before = state.links().size();
  for (const auto& [key, leader] : found[run_side][0]) {
    members entries;
    for (const std::size_t which : {reference_side, run_side}) {
      for (const matches& part : found[which]) {
        if (part.contains(key) && state.is_free(which, part.at(key))) entries[which].push_back(part.at(key));
      }
    }
    if (entries[0].size() == found[0].size() && entries[1].size() == found[1].size()) {
      state.add({entries, pair_method::map, formatted("line {} of the map", one.line), {}, one.declared});
    }
  }
  return state.links().size() > links_before ? "" : "matches names on both sides, but never with the same numbers";
}

std::string ignore_by_rule(matching& state, const rule& one) {
  std::int64_t count = 0;
  for (const std::size_t which : {reference_side, run_side}) {
    for (std::size_t index = 0; index < state.size(which); ++index) {
      const entry& tensor = state.at(which, index);
      const auto is_meant = [&](const std::string& glob) {
        return matches_glob(glob, tensor.stem) || matches_glob(glob, tensor.name());
      };
      if (!state.is_free(which, index) || std::ranges::none_of(one.ignored, is_meant)) continue;
      state.ignore(which, index);
      ++count;
    }
  }
  return count == 0 ? "matches nothing" : "leaves out " + counted(count, "tensor");
}

}  // namespace

void link_by_rules(matching& state, const std::string& path) {
  constexpr std::size_t most_notes = 20;
  const std::array names{index_names(state.side(reference_side)), index_names(state.side(run_side))};
  std::size_t notes = 0;
  for (const rule& one : read_rules(path)) {
    const std::string note = one.ignored.empty() ? link_by_rule(state, one, names) : ignore_by_rule(state, one);
    if (!note.empty() && ++notes <= most_notes)
      state.notes.push_back(formatted("line {} of the map {}", one.line, note));
  }
  if (notes > most_notes) state.notes.push_back(formatted("{} more lines of the map pair nothing", notes - most_notes));
}

}  // namespace kernelscope::diagnose::match
