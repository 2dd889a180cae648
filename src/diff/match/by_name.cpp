#include <set>

#include "core/name_table.hpp"
#include "diff/layout/names.hpp"
#include "diff/layout/repeat_map.hpp"
#include "diff/match/stages.hpp"

namespace kernelscope::diagnose::match {
namespace {

using spelling = std::function<std::string(std::size_t which, std::string_view stem)>;

/// Stands for a key that several entries share, which therefore pairs none of them.
constexpr std::size_t ambiguous = std::numeric_limits<std::size_t>::max();

/// The free entries of both sides, by the spelling of their names and by which repeat of a name each is.
class name_index {
 public:
  name_index(const matching& state, const spelling& spell) {
    for (const std::size_t which : {reference_side, run_side}) add_side(state, which, spell);
  }

  /// The entry of a side that is spelt and repeated as one of the other.
  std::optional<std::size_t> namesake(std::size_t which, std::size_t other) {
    return find(which, uses_[1 - which][other]);
  }
  /// The same for another spelling.
  std::optional<std::size_t> namesake(std::size_t which, std::size_t other, std::string_view spelt) {
    const std::optional<std::size_t> name = spellings_.find(spelt);
    const name_repeat& use = uses_[1 - which][other];
    return name ? find(which, {*name, use.step, use.occurrence}) : std::nullopt;
  }

 private:
  void add_side(const matching& state, std::size_t which, const spelling& spell) {
    // Steps count if both sides have them, since a trace may begin at step 500.
    const bool by_step = state.side(reference_side).is_stepped && state.side(run_side).is_stepped;
    std::vector<std::int64_t> seen(state.size(which));
    uses_[which].resize(state.size(which));
    for (std::size_t index = 0; index < state.size(which); ++index) {
      const entry& tensor = state.at(which, index);
      const std::int64_t earlier = seen[tensor.stem_number]++;
      if (!state.is_free(which, index)) continue;
      const std::size_t name = spellings_.add(spell(which, tensor.stem)).number;
      uses_[which][index] = {name, by_step ? tensor.step.value_or(-1) : 0, by_step ? tensor.occurrence : earlier};
      std::optional<std::size_t>& place = entries_[uses_[which][index]][which];
      place = place ? ambiguous : index;
    }
  }

  std::optional<std::size_t> find(std::size_t which, const name_repeat& use) {
    const std::optional<std::size_t> found = entries_[use][which];
    return found == ambiguous ? std::nullopt : found;
  }

  name_table spellings_;
  std::array<std::vector<name_repeat>, 2> uses_;
  repeat_map<std::array<std::optional<std::size_t>, 2>> entries_;
};

void link_fused_names(matching& state, name_index& names, const spelling& spell, std::size_t which) {
  for (std::size_t index = 0; index < state.size(which); ++index) {
    if (!state.is_open(which, index)) continue;
    const std::vector<std::string> wanted = part_names(spell(which, state.at(which, index).stem));
    members entries;
    entries[which] = {index};
    for (const std::string& part : wanted) {
      const auto found = names.namesake(1 - which, index, part);
      if (found && state.is_open(1 - which, *found)) entries[1 - which].push_back(*found);
    }
    if (!wanted.empty() && entries[1 - which].size() == wanted.size()) {
      state.add({entries, pair_method::normalised_name, "the name lists the parts"});
    }
  }
}

void link_equal(matching& state, pair_method method, const spelling& spell) {
  if (!state.has_free(reference_side) || !state.has_free(run_side)) return;
  name_index names(state, spell);
  for (std::size_t index = 0; index < state.size(run_side); ++index) {
    if (!state.is_free(run_side, index)) continue;
    const auto partner = names.namesake(reference_side, index);
    if (partner && names.namesake(run_side, *partner) && state.is_free(reference_side, *partner)) {
      state.add({{{{*partner}, {index}}}, method});
    }
  }
  if (method == pair_method::name || state.values().exact()) return;
  link_fused_names(state, names, spell, run_side);
  link_fused_names(state, names, spell, reference_side);
}

/// The length of what all of a side's names start with, up to a separator that has no digit before it: "engine/".
std::size_t common_prefix(const tensor_index& side) {
  if (side.series.size() < 2) return 0;
  std::string_view prefix = side.entries[0].stem;
  for (const entry& tensor : side.entries) prefix = {prefix.begin(), std::ranges::mismatch(prefix, tensor.stem).in1};
  prefix = prefix.substr(0, prefix.find_first_of("0123456789"));
  return prefix.find_last_of("./_-:") + 1;
}

bool is_named_after_its_file(const tensor_index& side) {
  const std::string_view path = side.set->path;
  return path.substr(path.rfind('/') + 1).starts_with(side.entries[0].stem);
}

}  // namespace

void link_by_name(matching& state) {
  link_equal(state, pair_method::name, [](std::size_t, std::string_view stem) { return std::string(stem); });
}

void link_by_normalised_name(matching& state) {
  if (!state.has_free(reference_side) || !state.has_free(run_side)) return;
  // What is left of "hidden_3" and "output_3" is a number, which says nothing of what they hold.
  const auto prefixes = [&](std::size_t which) {
    return std::set<std::size_t>{0, state.side(which).roles.size() > 1 ? common_prefix(state.side(which)) : 0};
  };
  for (const std::size_t of_reference : prefixes(reference_side)) {
    for (const std::size_t of_run : prefixes(run_side)) {
      link_equal(state, pair_method::normalised_name, [&](std::size_t which, std::string_view stem) {
        return normalised(stem.substr(which == run_side ? of_run : of_reference));
      });
    }
  }
}

void link_only_tensors(matching& state) {
  for (const std::size_t which : {reference_side, run_side}) {
    if (state.size(which) != 1 || !state.is_free(which, 0)) return;
  }
  const members entries{{{0}, {0}}};
  const tensor_group group = state.tensors(entries);
  // Names that someone chose, and that differ as much as the shapes do, mean the wrong two files.
  if (is_named_after_its_file(state.side(reference_side)) || is_named_after_its_file(state.side(run_side)) ||
      !state.values().choices(group.reference[0][0], group.run[0][0]).empty()) {
    state.add({entries, pair_method::only_tensor, "each side has one tensor"});
  }
}

}  // namespace kernelscope::diagnose::match
