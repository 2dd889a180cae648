#include <set>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/align/stages.hpp"

// An engine may keep channels in an order of its own, if whatever reads them expects it. A bug permutes them in one
// layer only, or spoils what follows.

namespace kernelscope::diagnose::match {
namespace {

/// Bounds the work for one role.
constexpr std::size_t most_layers = 8;

using unit_distance = std::function<sampled_distance(std::size_t index, const channel_order& order)>;

/// The first of a role's units that agrees in the order, if the role has several layers and they mostly do so.
std::optional<std::size_t> first_in_order(const std::vector<unit>& units, const indices& role,
                                          const channel_order& order, const unit_distance& distance) {
  std::set<std::int64_t> layers;
  std::optional<std::size_t> first;
  int balance = 0;
  for (const std::size_t index : role) {
    if (layers.size() == most_layers || !layers.insert(units[index].run.source->layer).second) continue;
    const sampled_distance as_held = distance(index, {}), undone = distance(index, order);
    balance += undone.clearly_beats(as_held) - as_held.clearly_beats(undone);
    if (order.of_rows && as_held.clearly_beats(undone)) return std::nullopt;
    if (!first && undone.clearly_beats(as_held)) first = index;
  }
  // Tokens that a fault has moved stay so in all later layers.
  return layers.size() > 1 && balance >= 0 && (!order.of_rows || first == role[0]) ? first : std::nullopt;
}

}  // namespace

void adopt_conventions(matching& state, const std::vector<unit>& units, std::vector<chosen_arrangement>& chosen) {
  const unit_distance distance = [&](std::size_t index, const channel_order& order) {
    state.values().files().trim();
    const arranged tensors = arrange(units[index].reference, units[index].run, *chosen[index].chosen);
    return measure(tensors.reference, order.undo(tensors.replicas[0]), state.values().files());
  };
  for (const channel_order& order : state.values().channel_orders()) {
    std::map<std::string, indices> roles;
    for (std::size_t index = 0; index < units.size(); ++index) {
      if (chosen[index].chosen && !chosen[index].channels && units[index].has_values())
        roles[units[index].role()].push_back(index);
    }
    std::vector<std::pair<std::size_t, indices>> candidates;
    std::set<std::size_t> others;
    for (const auto& [name, role] : roles) {
      const auto first = first_in_order(units, role, order, distance);
      if (first) candidates.emplace_back(*first, role);
      if (!first) others.insert(role.begin(), role.end());
    }
    std::ranges::sort(candidates, {}, [&](const auto& one) { return units[one.first].reference.position(); });
    const auto size_of = [&](std::size_t number) { return units[candidates[number].first].reference.copies[0].size(); };
    for (const auto& [first, role] : candidates) {
      std::optional<double> after;
      // Of two stages of one tensor, it is the second that something reads.
      const bool has_second_stage = candidates.size() >= 2 && size_of(0) == size_of(1);
      auto next = others.upper_bound(has_second_stage ? std::max(first, candidates[1].first) : first);
      for (std::size_t seen = 0; seen < following_tensors && next != others.end(); ++seen) {
        after = std::max(after.value_or(0), distance(*next++, {}).distance);
      }
      const double limit = std::clamp(noise_growth * distance(first, order).distance, close_distance, related_distance);
      // The first two roles that share an order may be Q and K, whose product no order changes. Then an error after
      // them has another cause. Two of one size, before a gross error, may as well be one tensor at two stages.
      const bool are_factors = candidates.size() / 2 == 1 && first == role[0] && !order.of_rows &&
                               (first == candidates[0].first || first == candidates[1].first) &&
                               (size_of(0) != size_of(1) || after < related_distance);
      if (!after || (after > limit && !are_factors)) continue;
      for (const std::size_t index : role) chosen[index] = {chosen[index].chosen, &order};
      state.notes.push_back(formatted(
          "{} and its like in other layers hold each group of {} channels in another order. That is taken for the "
          "engine's convention and undone; it is a bug if what reads them expects the reference's order",
          printable(units[first].run.stored().name), order.places.size()));
    }
  }
}

}  // namespace kernelscope::diagnose::match
