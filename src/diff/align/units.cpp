#include <utility>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/align/stages.hpp"

namespace kernelscope::diagnose::match {
namespace {

/// A unit with the tensors that are yet to be cut.
struct uncut {
  unit base;
  tensor_group tensors;
};

uncut with_tensors(unit base, tensor_group tensors) {
  base.reference = tensors.reference[0][0];
  base.run = tensors.run[0][0];
  return {std::move(base), std::move(tensors)};
}

void swap_last_axes(step_series& steps) {
  for (piece& step : steps) {
    for (lazy_tensor& copy : step.copies) {
      dims order = copy.shape();
      for (int axis = 0; axis < order.size(); ++axis) order[axis] = axis;
      if (order.size() >= 2) std::swap(order[order.size() - 1], order[order.size() - 2]);
      copy = copy.permuted(order);
    }
  }
}

layout_options options_of(const unit& one, std::vector<layout_option> options) {
  return {one.role(), one.run.source->series, std::move(options)};
}

std::string parts_text(const std::vector<step_series>& parts) {
  std::string text;
  for (const step_series& part : parts) {
    text +=
        formatted("{}{} {}", text.empty() ? "" : " + ", part[0].stored().name, to_string(part[0].copies[0].shape()));
  }
  return text;
}

std::vector<uncut> cut_into_parts(matching& state, std::vector<uncut> fused) {
  std::vector<layout_options> candidates;
  for (const auto& [base, group] : fused) {
    state.report_progress("finding parts", candidates.size(), fused.size());
    candidates.push_back(options_of(base, state.values().options(group, fusion_cuts(group.whole(), group.parts()))));
  }
  const std::vector<outcome> outcomes = choose_layouts(candidates);
  std::vector<uncut> parts;
  bool noted = false;
  for (std::size_t index = 0; index < fused.size(); ++index) {
    auto& [base, group] = fused[index];
    const std::vector<fusion_cut> cuts = fusion_cuts(group.whole(), group.parts());
    base.guessed = base.guessed || (cuts.size() > 1 && outcomes[index].grounds == basis::none);
    const fusion_cut* cut = cuts.empty() ? nullptr : &cuts[outcomes[index].choice];
    if (cut && (cut->groups > 1 || !std::ranges::is_sorted(cut->begins)) && !std::exchange(noted, true)) {
      state.notes.push_back(
          formatted("{} holds its parts {}; that is a bug if what reads it expects them one after another as {}",
                    printable(group.whole()[0].stored().name), cut->groups > 1 ? "interleaved" : "in another order",
                    printable(parts_text(group.parts()))));
    }
    if (!cut)
      base.misfit = formatted("{} cannot be cut into {}", parts_text({group.whole()}), parts_text(group.parts()));
    for (std::size_t part = 0; part < group.parts().size(); ++part) {
      unit& one = parts.emplace_back(with_tensors(base, group.part(cut, part))).base;
      if (cut)
        add_layout(one.layout, formatted("{} of the {} fused tensor", cut->describe(group.whole(), part),
                                         group.run_is_whole() ? "run's" : "reference's"));
    }
  }
  return parts;
}

void add_steps(const uncut& whole, const step_cut& cut, bool guessed, std::vector<unit>& units) {
  const tensor_group& group = whole.tensors;
  for (std::size_t step = 0; step < cut.steps(); ++step) {
    unit& one = units.emplace_back(whole.base);
    std::tie(one.reference, one.run) = group.step(cut, step);
    one.guessed = one.guessed || guessed;
    const auto [begin, end] = cut.rows(step);
    add_layout(one.layout,
               formatted("{} along axis {} of the {}",
                         end - begin == 1 ? formatted("position {}", begin) : formatted("{}..{}", begin, end - 1),
                         cut.axis, group.run_has_steps() ? "reference" : "run"));
  }
}

void cut_into_steps(matching& state, const std::vector<uncut>& stepped, std::vector<unit>& units) {
  std::vector<layout_options> candidates;
  for (const auto& [base, group] : stepped) {
    state.report_progress("finding steps", candidates.size(), stepped.size());
    candidates.push_back(options_of(base, state.values().options(group, state.values().cuts_into_steps(group))));
  }
  const std::vector<outcome> outcomes = choose_layouts(candidates);
  // All tensors of a run step through the same tokens, so other roles speak for one that never agrees.
  std::map<std::string, std::size_t> confirmed;
  for (std::size_t index = 0; index < stepped.size(); ++index) {
    if (outcomes[index].grounds == basis::values) ++confirmed[candidates[index].options[outcomes[index].choice].key];
  }
  for (std::size_t index = 0; index < stepped.size(); ++index) {
    const tensor_group& group = stepped[index].tensors;
    const std::vector<step_cut> cuts = state.values().cuts_into_steps(group);
    const basis grounds = outcomes[index].grounds;
    const auto cut = grounds != basis::none ? cuts.begin() + static_cast<std::ptrdiff_t>(outcomes[index].choice)
                                            : std::ranges::max_element(
                                                  cuts, {}, [&](const step_cut& one) { return confirmed[one.key()]; });
    // Shapes alone vouch for steps that all fit into the pass. Others need values, theirs or their role's.
    const bool all_fit = cut != cuts.end() && cut->steps() > 1 && cut->steps() == group.steps().size();
    if (cut == cuts.end() || (grounds == basis::none && !all_fit && confirmed[cut->key()] == 0)) {
      units.push_back(stepped[index].base);
      continue;
    }
    add_steps(stepped[index], *cut, grounds == basis::none && cuts.size() > 1, units);
    if (cut->ends->back() < group.pass().copies[0].shape()[cut->axis]) {
      state.partly_compared.push_back(group.pass().stored().name);
    }
  }
}

bool needs_steps(const uncut& one, probe& values) {
  if (!one.base.misfit.empty() || one.base.picks_rows || !one.tensors.has_values()) return false;
  if (one.tensors.steps().size() > 1) return true;
  const piece &reference = one.base.reference, &run = one.base.run;
  return run.copies[0].size() < reference.copies[0].size() && values.choices(reference, run).empty();
}

/// For each of the run's copies, the reference's on the same rank, if all have one of the same shape.
indices same_rank_copies(const unit& one) {
  const int reference_world = one.reference.side->world_size(), run_world = one.run.side->world_size();
  // Replicas look the same under any number of ranks, so a world that divides the reference's is a smaller one.
  const bool same_world = run_world == reference_world || (run_world > 0 && reference_world % run_world != 0);
  if (one.reference.copies.size() == 1 || !same_world || one.origin->declared.spread) return {};
  const std::vector<int> ranks = one.reference.ranks();
  indices found;
  for (std::size_t copy = 0; copy < one.run.copies.size(); ++copy) {
    const auto place = static_cast<std::size_t>(std::ranges::lower_bound(ranks, one.run.rank_of(copy)) - ranks.begin());
    if (place == ranks.size() || ranks[place] != one.run.rank_of(copy) ||
        squeezed(one.reference.copies[place].shape()) != squeezed(one.run.copies[copy].shape())) {
      return {};
    }
    found.push_back(place);
  }
  return found;
}

std::vector<unit> cut_into_ranks(std::vector<unit> units) {
  std::vector<unit> result;
  for (unit& one : units) {
    const indices counterparts = same_rank_copies(one);
    for (std::size_t copy = 0; copy < counterparts.size(); ++copy) {
      const auto only = [](const piece& all, std::size_t index) {
        return piece{all.side, all.source, {all.copies[index]}, index};
      };
      unit& own = result.emplace_back(unit{only(one.reference, counterparts[copy]),
                                           only(one.run, copy),
                                           one.origin,
                                           one.layout,
                                           one.guessed,
                                           one.misfit,
                                           {},
                                           one.picks_rows});
      add_layout(own.layout, "rank by rank");
      if (copy + 1 == counterparts.size())
        std::ranges::set_difference(one.reference.ranks(), one.run.ranks(), std::back_inserter(own.lacking_ranks));
    }
    if (counterparts.empty()) result.push_back(std::move(one));
  }
  return result;
}

}  // namespace

std::string unit::role() const { return formatted("{} {}", reference.source->role, run.source->role); }

std::vector<unit> cut_into_units(matching& state, std::vector<linked_tensors> linked) {
  std::vector<unit> units;
  units.reserve(linked.size());
  std::vector<uncut> fused, stepped;
  const auto sort_out = [&](uncut one) {
    if (needs_steps(one, state.values())) {
      stepped.push_back(std::move(one));
    } else {
      units.push_back(std::move(one.base));
    }
  };
  for (auto& [origin, group, rows] : linked) {
    if (group.run.empty()) group = state.tensors(*origin);
    unit base{.origin = origin, .layout = rows, .guessed = origin->method == pair_method::order};
    base.picks_rows = !rows.empty();
    if (origin->declared.transposed && !base.picks_rows) {
      std::ranges::for_each(group.run, swap_last_axes);
      add_layout(base.layout, "transposed as the map says");
    }
    if (!group.is_fused()) {
      sort_out(with_tensors(std::move(base), std::move(group)));
    } else if (group.has_values()) {
      fused.push_back(with_tensors(std::move(base), std::move(group)));
    }
  }
  for (uncut& part : cut_into_parts(state, std::move(fused))) sort_out(std::move(part));
  cut_into_steps(state, stepped, units);
  return state.side(reference_side).ranks.size() > 1 ? cut_into_ranks(std::move(units)) : std::move(units);
}

}  // namespace kernelscope::diagnose::match
