#include "diff/align/pairing.hpp"

#include "core/format.hpp"
#include "core/name_table.hpp"
#include "core/text.hpp"
#include "diff/align/rank_faults.hpp"
#include "diff/align/stages.hpp"
#include "diff/match/stages.hpp"

namespace kernelscope::diagnose {
namespace match {
namespace {

void link_entries(matching& state, const pairing_options& options) {
  if (!options.map_file.empty()) link_by_rules(state, options.map_file);
  link_by_name(state);
  link_by_normalised_name(state);
  link_only_tensors(state);
  if (options.exact) return;
  mark_copies(state);
  unlink_misleading_names(state);
  link_by_values(state);
  link_by_order(state);
  complete_roles(state);
  prune_guesses(state);
}

void sort_by_execution(std::vector<unit>& units, bool by_reference) {
  const auto moment = [&](const unit& one) {
    // A reference of one pass cannot put the run's steps in order.
    const bool by_step = !one.reference.side->is_stepped;
    return by_reference ? std::tuple(by_step ? one.run.source->turn : 0, one.reference.position(), one.run.position())
                        : std::tuple(std::int64_t{0}, one.run.position(), one.reference.position());
  };
  if (!std::ranges::is_sorted(units, {}, moment)) std::ranges::stable_sort(units, {}, moment);
}

/// Ranks that left nothing are a fault even if every tensor that is there is right: a pipeline stage may be gone.
void report_absent_ranks(const matching& state, pairing& result) {
  const tensor_index& run = state.side(run_side);
  if (run.absent_ranks.empty() || run.absent_ranks == state.side(reference_side).absent_ranks || result.pairs.empty())
    return;
  if (run.ranks_were_chosen) {
    result.notes.push_back(formatted("only {} of {} can be checked, and a partial sum on a lone rank will look wrong",
                                     ranks_text(run.ranks), counted(run.world_size(), "rank")));
    return;
  }
  result.notes.push_back(formatted("{} left no tensors", ranks_text(run.absent_ranks)));
  const auto says_so = [](const tensor_pair& pair) { return pair.fault && pair.fault->kind == "missing_rank"; };
  if (std::ranges::any_of(result.pairs, says_so)) return;
  auto after = std::ranges::find_if(result.pairs, [&](const auto& pair) { return pair.rank > run.absent_ranks[0]; });
  if (after == result.pairs.end() || run.ranks.size() == 1) after = result.pairs.end() - 1;
  if (!after->fault) after->fault = missing_rank_fault(run.absent_ranks, "nothing that ran there could be checked");
}

std::vector<unpaired_tensor> unpaired(const matching& state, std::size_t which, const std::vector<bool>& paired) {
  std::vector<unpaired_tensor> tensors;
  for (std::size_t index = 0; index < paired.size(); ++index) {
    const stored_tensor& tensor = state.at(which, index).first();
    if (!paired[state.original(which, index)] && !state.is_ignored(which, index))
      tensors.push_back({tensor.name, tensor.type, tensor.shape});
  }
  return tensors;
}

}  // namespace
}  // namespace match

const char* to_string(pair_method method) {
  constexpr const char* names[] = {"map", "name", "normalised_name", "values", "role", "order", "only_tensor"};
  return names[static_cast<int>(method)];
}

std::vector<int> ranks_holding(const tensor_pair& pair, const dims& begin, const dims& end) {
  if (pair.rank) return {*pair.rank};
  return pair.holders ? pair.holders(begin, end) : std::vector<int>();
}

pairing pair_tensors(const tensor_set& reference, const tensor_set& run, const pairing_options& options) {
  using namespace match;
  matching state(reference, run, options);
  link_entries(state, options);
  std::vector<unit> units = cut_into_units(state);
  sort_by_execution(units, !run.ordered && reference.ordered);
  std::vector<chosen_arrangement> settled = choose_arrangements(state, units);
  adopt_conventions(state, units, settled);

  pairing result{.order_is_guess = !run.ordered && !reference.ordered,
                 .ranks = std::max(state.side(run_side).world_size(), 1)};
  result.pairs.reserve(units.size());
  name_table roles;
  std::vector<bool> reference_paired(state.size(reference_side)), run_paired(state.size(run_side));
  for (std::size_t index = 0; index < units.size(); ++index) {
    state.report_progress("checking ranks", result.pairs.size(), units.size());
    std::optional<tensor_pair> pair = make_pair(units[index], settled[index], state.values());
    if (!pair) continue;
    pair->role = static_cast<int>(roles.add(units[index].role()).number);
    result.pairs.push_back(std::move(*pair));
    reference_paired[state.original(reference_side, units[index].reference.position())] = true;
    run_paired[state.original(run_side, units[index].run.position())] = true;
  }
  result.only_in_reference = unpaired(state, reference_side, reference_paired);
  result.only_in_run = unpaired(state, run_side, run_paired);
  result.partly_compared = std::move(state.partly_compared);
  result.notes = std::move(state.notes);
  if (result.pairs.size() < units.size()) {
    result.notes.push_back(
        counted(std::ssize(units) - std::ssize(result.pairs), "tensor") +
        " stayed unpaired: summaries cannot be cut or joined, nor sums made without all their ranks");
  }
  report_absent_ranks(state, result);
  return result;
}

}  // namespace kernelscope::diagnose
