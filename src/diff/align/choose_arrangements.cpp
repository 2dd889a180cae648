#include <set>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/align/stages.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// The tiles that engines pad to.
constexpr std::int64_t least_tile = 8, greatest_tile = 1024;

/// The length of an axis without and with padding.
using padding = std::pair<std::int64_t, std::int64_t>;
using choices = std::vector<const choice*>;

/// What the values of other tensors have shown about the engine.
struct habits {
  std::set<std::string_view> layouts;
  std::set<padding> paddings;
  /// For each role, the layers that hold replicas or shards, and those that hold partial sums.
  std::map<std::string, std::array<std::set<std::size_t>, 2>> spreads;

  void learn(const unit& one, const choice& made) {
    layouts.insert(made.key);
    for (const padding& trimmed : made.how.paddings(one.run)) paddings.insert(trimmed);
    if (one.run.copies.size() > 1)
      spreads[one.role()][made.how.run.kind == spread_kind::summed].insert(one.run.source->series);
  }
};

bool is_rounded_up(const padding& trimmed) {
  for (std::int64_t tile = least_tile; tile <= greatest_tile; tile *= 2) {
    if (round_up(trimmed.first, tile) == trimmed.second) return trimmed.second < 2 * trimmed.first;
  }
  // Shards of uneven length, padded to the longest.
  return trimmed.first == trimmed.second;
}

void note_odd_padding(matching& state, const std::vector<unit>& units, const std::vector<chosen_arrangement>& settled) {
  for (std::size_t index = 0; index < units.size(); ++index) {
    if (!settled[index].chosen) continue;
    for (const padding& trimmed : settled[index].chosen->paddings(units[index].run)) {
      if (is_rounded_up(trimmed)) continue;
      state.notes.push_back(
          formatted("{} is compared only in {} of the {} positions of an axis. The rest is taken for padding, though "
                    "no tile size explains it",
                    printable(units[index].run.stored().name), trimmed.first, trimmed.second));
      return;
    }
  }
}

/// Whether the shapes alone are reason enough. Otherwise a tensor of the wrong shape would be called padded.
bool needs_no_values(const unit& one, const arrangement& how) {
  return !how.pads() && !how.fit.irregular && !how.run.is_incomplete(one.run);
}

/// Lower is likelier, for a tensor whose values agree in no layout. Nothing if it would be rash.
std::optional<int> guess_cost(const unit& one, const choice& option, const habits& known) {
  const arrangement& how = option.how;
  if (how.run.is_incomplete(one.run)) return one.run.side->absent_ranks.empty() ? std::nullopt : std::optional(0);
  const bool is_habit = known.layouts.contains(option.key);
  if (how.fit.irregular) return std::nullopt;
  int cost = how.oddness() - (is_habit ? 3 : 0);
  for (const padding& trimmed : how.paddings(one.run)) {
    if (known.paddings.contains(trimmed)) continue;
    if (!is_rounded_up(trimmed)) return std::nullopt;
    cost += 2;
  }
  // Copies that differ from each other and from the reference are more often partial sums than all wrong.
  return how.run.kind == spread_kind::summed ? cost - 5 : cost;
}

chosen_arrangement guess(const unit& one, const choices& possible, const habits& known) {
  chosen_arrangement result;
  int least = std::numeric_limits<int>::max();
  for (const choice* option : possible) {
    if (const auto cost = guess_cost(one, *option, known); cost && *cost < least) {
      least = *cost;
      result.chosen = &option->how;
    }
  }
  result.guessed = result.chosen && (possible.size() > 1 || !needs_no_values(one, *result.chosen));
  return result;
}

/// The layouts that would take a wrong replica for padding: some tensor has replicas on those ranks, or there is only
/// one tensor to go by, and only one rank with data.
std::set<std::string_view> layouts_that_drop_replicas(probe& values, const std::vector<unit>& units) {
  std::set<std::string_view> refuted;
  for (const unit& one : units) {
    if (one.run.copies.size() == 1 || !one.has_values()) continue;
    for (const auto& [how, key] : values.choices(one.reference, one.run, one.origin->declared)) {
      if (how.filled_shards == 0 || refuted.contains(key)) continue;
      if ((how.filled_shards == 1 && units.size() == 1) || drops_replicas(one.run, how, values.files()))
        refuted.insert(key);
    }
    values.files().trim();
  }
  return refuted;
}

/// Removes the choices that the copies rule out.
std::vector<layout_option> try_each(const unit& one, choices& possible, open_tensors& files) {
  std::vector<layout_option> options;
  const bool declared = one.origin->declared.spread.has_value();
  std::erase_if(possible, [&](const choice* option) {
    const bool sectioned = !option->how.run.sections.empty() || !option->how.reference.sections.empty();
    const bool needless = sectioned && !options.empty() && options[0].match.is_settled();
    const auto match = needless ? sampled_distance{}
                                : try_arrangement(one.reference, one.run, option->how, replicas_judged::by_best, files);
    if (match || declared) options.push_back({option->key, match.value_or(sampled_distance{})});
    return !match && !declared;
  });
  // Equal copies show that a role is replicated even after a fault, when they no longer agree with the reference.
  if (possible.size() == 1 && needs_no_values(one, possible[0]->how)) options[0].match.distance = 0;
  return options;
}

/// The first and last layers are exempt: engines reduce early there, for a dense layer or before the final norm.
bool is_inner_layer(const piece& run) {
  const auto& role = run.side->roles[run.source->role];
  const auto layer_of = [&](std::size_t index) { return run.side->entries[index].layer; };
  return layer_of(role.front()) != run.source->layer && layer_of(role.back()) != run.source->layer;
}

}  // namespace

std::vector<chosen_arrangement> choose_arrangements(matching& state, const std::vector<unit>& units) {
  std::vector<chosen_arrangement> result(units.size());
  indices open;
  std::vector<choices> possible;
  std::vector<layout_options> candidates;
  const std::set<std::string_view> refuted = layouts_that_drop_replicas(state.values(), units);
  for (std::size_t index = 0; index < units.size(); ++index) {
    state.report_progress("reconciling shapes", index, units.size());
    const unit& one = units[index];
    choices found;
    for (const choice& option : state.values().choices(one.reference, one.run, one.origin->declared)) {
      if (!refuted.contains(option.key)) found.push_back(&option);
    }
    if (found.empty() || !one.misfit.empty()) continue;
    if (!one.has_values() || (found.size() == 1 && needs_no_values(one, found[0]->how))) {
      result[index].chosen = &found[0]->how;
      continue;
    }
    candidates.push_back({one.role(), one.run.source->series, try_each(one, found, state.values().files())});
    open.push_back(index);
    possible.push_back(std::move(found));
  }

  const std::vector<outcome> outcomes = choose_layouts(candidates);
  habits known;
  for (std::size_t index = 0; index < open.size(); ++index) {
    if (outcomes[index].grounds == basis::values)
      known.learn(units[open[index]], *possible[index][outcomes[index].choice]);
  }
  for (std::size_t index = 0; index < open.size(); ++index) {
    const unit& one = units[open[index]];
    const auto& [chosen, grounds, overruled] = outcomes[index];
    chosen_arrangement& settled = result[open[index]];
    if (grounds == basis::none) {
      settled = guess(one, possible[index], known);
      continue;
    }
    settled = {.chosen = &possible[index][chosen]->how, .by_role = grounds == basis::role};
    settled.unreduced = overruled && possible[index][*overruled]->how.run.kind == spread_kind::summed;
    const auto& [whole, partial] = known.spreads[candidates[index].role];
    settled.reduced_early = settled.chosen->run.kind == spread_kind::replicated && one.run.copies.size() > 1 &&
                            whole.size() == 1 && partial.size() >= 2 && is_inner_layer(one.run);
  }
  note_odd_padding(state, units, result);
  return result;
}

}  // namespace kernelscope::diagnose::match
