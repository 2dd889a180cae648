#include "diff/match/channel_orders.hpp"

#include <set>

#include "backend/cpu/parallel.hpp"

namespace kernelscope::diagnose::match {
namespace {

using link_distance = std::function<double(std::size_t link_index)>;
using order_attempt = std::function<void(const members&, const tensor_group&)>;

void for_each_attempt(matching& state, const link_distance& distance_of, const order_attempt& attempt) {
  // A fault may spoil one layer. Each try reads two tensors, so their number is bounded.
  constexpr int layers_tried = 2;
  constexpr std::size_t reach = 4;
  int budget = 256;
  const tensor_index& run = state.side(run_side);
  const indices open = state.open_entries(reference_side);
  std::vector<int> tries(run.roles.size());
  std::size_t anchor = 0;
  for (std::size_t index = 0; index < run.entries.size() && budget > 0; ++index) {
    anchor = state.partner(run_side, index).value_or(anchor);
    const std::size_t role = run.entries[index].role;
    if (run.roles[role].size() == 1 || tries[role]++ >= layers_tried) continue;
    state.report_progress("pairing", index, run.entries.size());
    const auto own = state.link_of(run_side, index);
    if (own ? distance_of(*own) < close_distance : !state.is_open(run_side, index)) continue;
    if (own) attempt(state.links()[*own].entries, state.tensors(state.links()[*own]));
    for (const std::size_t reference : around(open, anchor, own ? 0 : reach)) {
      const members entries{{{reference}, {index}}};
      attempt(entries, state.tensors(entries));
    }
    --budget;
  }
}

/// Unset where the tensors would have to be cut or joined, which takes too much memory to do on every thread.
std::optional<arranged> arranged_as_stored(probe& values, const tensor_group& group) {
  if (!group.has_values() || group.is_fused()) return std::nullopt;
  const auto [reference, run] = values.first_step(group);
  if (reference.copies.size() > 1 || run.copies.size() > 1) return std::nullopt;
  const std::vector<choice>& found = values.choices(reference, run);
  if (found.empty()) return std::nullopt;
  return arrange(reference, run, found[0].how);
}

/// After a fault every role disagrees, and no order helps. All threads can find that out at once.
std::set<members> vain_attempts(matching& state) {
  std::vector<std::pair<members, arranged>> attempts;
  // A link keeps the distance that `match_of` gives it, so that must wait for the orders which come before it.
  const auto distance_of = [&](std::size_t index) {
    return state.values().best(state.tensors(state.links()[index])).distance;
  };
  for_each_attempt(state, distance_of, [&](const members& entries, const tensor_group& group) {
    if (auto tensors = arranged_as_stored(state.values(), group)) attempts.emplace_back(entries, std::move(*tensors));
  });
  std::vector<std::optional<channel_order>> orders(attempts.size());
  cpu::parallel_for(std::ssize(attempts), [&](std::int64_t index) {
    const arranged& tensors = attempts[index].second;
    open_tensors files;
    orders[index] = find_channel_order(tensors.reference, tensors.replicas[0], files);
  });
  std::set<members> vain;
  for (std::size_t index = 0; index < attempts.size(); ++index) {
    if (!orders[index]) vain.insert(attempts[index].first);
  }
  return vain;
}

}  // namespace

void learn_channel_orders(matching& state) {
  const std::set<members> vain = vain_attempts(state);
  const auto distance_of = [&](std::size_t index) { return state.match_of(index).distance; };
  for_each_attempt(state, distance_of, [&](const members& entries, const tensor_group& group) {
    if (!vain.contains(entries)) state.values().learn_channel_order(group);
  });
}

}  // namespace kernelscope::diagnose::match
