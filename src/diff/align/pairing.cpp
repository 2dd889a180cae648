#include "diff/align/pairing.hpp"

#include "core/format.hpp"
#include "core/name_table.hpp"
#include "core/text.hpp"
#include "diff/align/rank_faults.hpp"
#include "diff/align/stages.hpp"
#include "diff/align/tokens/token_alignment.hpp"
#include "diff/match/stages.hpp"

// What pairing cannot do, beside the limits in docs/pairing.md:
//
// - Constant tensors, and those of under 8 elements, pair by values only if they are nearly equal and next in order.
// - A tensor that only the run has, just before a gross fault in the first layer, may be blamed for it if the reference
//   has one of its own with that shape and place. The pair is marked as a guess.
// - Copies are found under any reshape, but not transposed, and not if they are constant. Where rows are lined up by
//   token, tensors count as copies if they are equal in the first tokens that both sides have.
// - A rank that holds nothing related to the reference in any padded tensor is taken for padding, with a note. It could
//   also be a replica that is wrong from the start.
// - A grid of shards is put together only in the run. It has two axes, or one axis and a sum, and data on every rank.
// - A partial sum with zeros on all ranks but one looks like replicas that disagree, unless other layers or a rule show
//   that it is a sum.
// - Without positions, the attention scores of a decode step need an `ignore` rule.
// - A trace does not say which cache a token reads, so a step goes on with the latest sequences that end just before
// it.

namespace kernelscope::diagnose {
namespace match {
namespace {

void link_entries(matching& state, const pairing_options& options) {
  if (!options.map_file.empty()) link_by_rules(state, options.map_file);
  ignore_marked_tensors(state);
  link_by_name(state);
  link_by_normalised_name(state);
  link_only_tensors(state);
  if (options.exact) return;
  mark_copies(state);
  unlink_misleading_names(state);
  link_by_values(state);
  link_by_structure(state);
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

std::vector<unpaired_tensor> unpaired(const tensor_index& side, const std::function<bool(std::size_t)>& is_paired) {
  std::vector<unpaired_tensor> tensors;
  for (std::size_t index = 0; index < side.entries.size(); ++index) {
    const stored_tensor& tensor = side.entries[index].first();
    if (!is_paired(index)) tensors.push_back({tensor.name, tensor.type, tensor.shape});
  }
  return tensors;
}

/// The pairs, and for each side the entries that are in one.
std::pair<pairing, members> make_pairs(matching& state, std::vector<linked_tensors> linked) {
  const bool reference_ordered = state.side(reference_side).set->ordered,
             run_ordered = state.side(run_side).set->ordered;
  std::vector<unit> units = cut_into_units(state, std::move(linked));
  sort_by_execution(units, !run_ordered && reference_ordered);
  std::vector<chosen_arrangement> settled = choose_arrangements(state, units);
  adopt_conventions(state, units, settled);

  pairing result{.order_is_guess = !run_ordered && !reference_ordered,
                 .ranks = std::max(state.side(run_side).world_size(), 1)};
  result.pairs.reserve(units.size());
  name_table roles;
  members paired;
  for (std::size_t index = 0; index < units.size(); ++index) {
    state.report_progress("checking ranks", result.pairs.size(), units.size());
    std::optional<tensor_pair> pair = make_pair(units[index], settled[index], state.values());
    if (!pair) continue;
    pair->role = static_cast<int>(roles.add(units[index].role()).number);
    result.pairs.push_back(std::move(*pair));
    paired[reference_side].push_back(units[index].reference.position());
    paired[run_side].push_back(units[index].run.position());
  }
  result.partly_compared = std::move(state.partly_compared);
  result.notes = std::move(state.notes);
  if (result.pairs.size() < units.size()) {
    result.notes.push_back(
        counted(std::ssize(units) - std::ssize(result.pairs), "tensor") +
        " stayed unpaired: summaries cannot be cut or joined, nor sums made without all their ranks");
  }
  report_absent_ranks(state, result);
  return {std::move(result), std::move(paired)};
}

pairing pair_as_recorded(matching& state, const pairing_options& options) {
  link_entries(state, options);
  std::vector<linked_tensors> linked;
  linked.reserve(state.links().size());
  for (const link& joined : state.links()) {
    if (!joined.is_removed()) linked.push_back({&joined});
  }
  auto [result, paired] = make_pairs(state, std::move(linked));
  for (const std::size_t which : {reference_side, run_side}) {
    std::vector<bool> has_pair(state.size(which));
    for (const std::size_t index : paired[which]) has_pair[state.original(which, index)] = true;
    (which == run_side ? result.only_in_run : result.only_in_reference) = unpaired(
        state.side(which),
        [&](std::size_t index) { return has_pair[state.original(which, index)] || state.is_ignored(which, index); });
  }
  return std::move(result);
}

pairing pair_by_tokens(const matching& recorded, token_alignment& tokens, const pairing_options& options) {
  const token_sample& sample = tokens.sample();
  matching sampled(sample.set(reference_side), sample.set(run_side), options);
  sampled.narrow = [&](tensor_group& group) { sample.narrow(group); };
  tokens.set_aside_selectors(sampled);
  link_entries(sampled, options);
  tokens.link_inputs(sampled);
  pairing result = make_pairs(sampled, tokens.expand(sampled)).first;
  for (const std::size_t which : {reference_side, run_side}) {
    (which == run_side ? result.only_in_run : result.only_in_reference) = unpaired(
        recorded.side(which), [&](std::size_t index) { return tokens.is_accounted_for(sampled, which, index); });
  }
  return result;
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
  token_alignment tokens(state, options.exact);
  pairing result = tokens.is_needed() ? pair_by_tokens(state, tokens, options) : pair_as_recorded(state, options);
  tokens.report(result);
  return result;
}

}  // namespace kernelscope::diagnose
