#include "diff/align/choose_arrangements.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "core/format.hpp"
#include "core/name_table.hpp"
#include "core/text.hpp"
#include "kernelscope/kernel/integer.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// The smallest tile that engines pad to.
constexpr std::int64_t least_tile = 8;
constexpr std::int64_t greatest_tile = 1024;

/// An arrangement with its key, shared by all units of the same shapes.
struct choice {
  std::shared_ptr<const arrangement> how;
  std::string_view key;
};

class choices_by_shape {
 public:
  explicit choices_by_shape(bool exact) : exact_(exact) {}

  std::vector<choice> of(const unit& one) {
    const declared_layout& declared = one.origin->declared;
    std::string shapes =
        formatted("{} {}", declared.spread ? static_cast<int>(*declared.spread) : -1, declared.axis.value_or(max_rank));
    for (const piece* side : {&one.reference, &one.run}) {
      shapes += '/';
      for (const lazy_tensor& copy : side->copies) shapes += to_string(copy.shape());
    }
    std::optional<std::vector<choice>>& known = known_[shapes];
    if (known) return *known;
    known.emplace();
    for (const arrangement& how : arrangements_of(one.reference, one.run, exact_, declared)) {
      known->push_back({std::make_shared<const arrangement>(how), *keys_.insert(how.key()).first});
    }
    return *known;
  }

 private:
  bool exact_;
  name_map<std::optional<std::vector<choice>>> known_;
  std::set<std::string> keys_;
};

/// What the values of other tensors have shown about the engine.
struct habits {
  std::set<std::string_view> layouts;
  std::set<padding> paddings;

  void learn(const piece& run, const choice& made) {
    layouts.insert(made.key);
    for (const padding& trimmed : paddings_of(run, *made.how)) paddings.insert(trimmed);
  }
};

bool is_rounded_up(const padding& trimmed) {
  for (std::int64_t tile = least_tile; tile <= greatest_tile; tile *= 2) {
    if (round_up(trimmed.kept, tile) == trimmed.padded) return trimmed.padded < 2 * trimmed.kept;
  }
  // Shards of uneven length, padded to the longest.
  return trimmed.kept == trimmed.padded;
}

void note_odd_padding(matching& state, const std::vector<unit>& units, const std::vector<chosen_arrangement>& settled) {
  for (std::size_t index = 0; index < units.size(); ++index) {
    if (!settled[index].chosen) continue;
    for (const padding& trimmed : paddings_of(units[index].run, *settled[index].chosen)) {
      if (is_rounded_up(trimmed)) continue;
      state.notes.push_back(
          formatted("{} is compared only in {} of the {} positions of an axis. The rest is taken for padding, though "
                    "no tile size explains it",
                    printable(units[index].run.stored().name), trimmed.kept, trimmed.padded));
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
  const arrangement& how = *option.how;
  if (how.run.is_incomplete(one.run)) return one.run.side->absent_ranks.empty() ? std::nullopt : std::optional(0);
  const bool is_habit = known.layouts.contains(option.key);
  if (how.fit.irregular) return std::nullopt;
  int cost = how.oddness() - (is_habit ? 3 : 0);
  for (const padding& trimmed : paddings_of(one.run, how)) {
    if (known.paddings.contains(trimmed)) continue;
    if (!is_rounded_up(trimmed)) return std::nullopt;
    cost += 2;
  }
  // Copies that differ from each other and from the reference are more often partial sums than all wrong.
  return how.run.kind == spread_kind::summed ? cost - 5 : cost;
}

chosen_arrangement guess(const unit& one, const std::vector<choice>& choices, const habits& known) {
  chosen_arrangement result;
  int least = std::numeric_limits<int>::max();
  for (const choice& option : choices) {
    if (const auto cost = guess_cost(one, option, known); cost && *cost < least) {
      least = *cost;
      result.chosen = option.how;
    }
  }
  result.guessed = result.chosen && (choices.size() > 1 || !needs_no_values(one, *result.chosen));
  return result;
}

/// Removes the choices that the copies rule out.
std::vector<layout_option> try_each(const unit& one, std::vector<choice>& choices, open_tensors& files) {
  std::vector<layout_option> options;
  const bool declared = one.origin->declared.spread.has_value();
  std::erase_if(choices, [&](const choice& option) {
    const arrangement& how = *option.how;
    const bool sectioned = !how.run.sections.empty() || !how.reference.sections.empty();
    if (sectioned && !options.empty() && options[0].match.telling && options[0].match.distance < close_distance / 4) {
      options.push_back({std::string(option.key), {}});
      return false;
    }
    const auto match = try_arrangement(one.reference, one.run, how, replicas_judged::by_best, files);
    if (match || declared) options.push_back({std::string(option.key), match.value_or(sampled_distance{})});
    return !match && !declared;
  });
  // Equal copies show that a role is replicated even after a fault, when they no longer agree with the reference.
  if (choices.size() == 1 && needs_no_values(one, *choices[0].how)) options[0].match.distance = 0;
  return options;
}

/// For each role, how many layers the values show to be partial sums, and how many replicas.
using spread_counts = std::map<std::string, std::array<std::set<std::size_t>, 2>>;

/// The first and last layers are exempt: engines reduce early there, for a dense layer or before the final norm.
bool is_inner_layer(const piece& run) {
  const auto& role = run.side->roles[run.source->role];
  const auto layer_of = [&](std::size_t index) { return run.side->entries[index].layer; };
  return layer_of(role.front()) != run.source->layer && layer_of(role.back()) != run.source->layer;
}

}  // namespace

std::vector<chosen_arrangement> choose_arrangements(matching& state, const std::vector<unit>& units) {
  std::vector<chosen_arrangement> result(units.size());
  std::vector<std::size_t> open;
  choices_by_shape possible(state.values().exact());
  std::vector<std::vector<choice>> choices;
  std::vector<layout_options> candidates;
  for (std::size_t index = 0; index < units.size(); ++index) {
    state.report_progress("reconciling shapes", index, units.size());
    const unit& one = units[index];
    if (!one.misfit.empty()) continue;
    std::vector<choice> found = possible.of(one);
    if (found.empty()) continue;
    const bool readable = one.reference.source->has_values() && one.run.source->has_values();
    if (!readable || (found.size() == 1 && needs_no_values(one, *found[0].how))) {
      result[index].chosen = found[0].how;
      continue;
    }
    candidates.push_back({one.role(), one.run.source->series, try_each(one, found, state.values().files())});
    open.push_back(index);
    choices.push_back(std::move(found));
  }

  const std::vector<outcome> outcomes = choose_layouts(candidates);
  habits known;
  spread_counts spreads;
  for (std::size_t index = 0; index < open.size(); ++index) {
    if (outcomes[index].grounds != basis::values) continue;
    const choice& made = choices[index][outcomes[index].choice];
    known.learn(units[open[index]].run, made);
    if (units[open[index]].run.copies.size() > 1) {
      spreads[candidates[index].role][made.how->run.kind == spread_kind::summed ? 1 : 0].insert(
          candidates[index].voter);
    }
  }
  for (std::size_t index = 0; index < open.size(); ++index) {
    const unit& one = units[open[index]];
    const auto& [chosen, grounds, overruled] = outcomes[index];
    chosen_arrangement& settled = result[open[index]];
    if (grounds == basis::none) {
      settled = guess(one, choices[index], known);
      continue;
    }
    settled = {choices[index][chosen].how, grounds == basis::role};
    settled.unreduced = overruled && choices[index][*overruled].how->run.kind == spread_kind::summed;
    const auto& [whole, partial] = spreads[candidates[index].role];
    settled.reduced_early = settled.chosen->run.kind == spread_kind::replicated && one.run.copies.size() > 1 &&
                            whole.size() == 1 && partial.size() >= 2 && is_inner_layer(one.run);
  }
  note_odd_padding(state, units, result);
  return result;
}

}  // namespace kernelscope::diagnose::match
