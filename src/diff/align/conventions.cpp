#include <algorithm>
#include <map>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/align/choose_arrangements.hpp"

// An engine may keep channels in an order of its own, if whatever reads them expects it. A bug permutes them in one
// layer only, or spoils what follows.

namespace kernelscope::diagnose::match {
namespace {

/// Bounds the work for one role.
constexpr std::size_t most_layers = 8;

class convention_search {
 public:
  convention_search(matching& state, const std::vector<unit>& units, const std::vector<chosen_arrangement>& chosen)
      : files_(state.values().files()), units_(units), chosen_(chosen) {}

  /// The first of a role's units that agrees in the order, if the role's layers mostly do so.
  std::optional<std::size_t> first_in_order(const indices& role, const channel_order& order) {
    std::map<std::int64_t, int> votes;
    std::optional<std::size_t> first;
    int balance = 0;
    for (const std::size_t index : role) {
      if (votes.size() == most_layers || votes[units_[index].run.source->layer]++ > 0) continue;
      const sampled_distance as_held = distance(index, {}), undone = distance(index, order);
      balance += undone.clearly_beats(as_held) - as_held.clearly_beats(undone);
      if (!first && undone.clearly_beats(as_held)) first = index;
    }
    return votes.size() > 1 && balance >= 0 ? first : std::nullopt;
  }

  /// The greatest distance among the next units that are not `reordered`, if there are any.
  std::optional<double> distance_after(std::size_t index, const std::vector<bool>& reordered) {
    std::vector<double> distances;
    while (++index < units_.size() && distances.size() < following_tensors) {
      if (!reordered[index] && is_comparable(index)) distances.push_back(distance(index, {}).distance);
    }
    return distances.empty() ? std::nullopt : std::optional(std::ranges::max(distances));
  }

  bool is_comparable(std::size_t index) const {
    return chosen_[index].chosen && units_[index].reference.source->has_values() &&
           units_[index].run.source->has_values();
  }

  sampled_distance distance(std::size_t index, const channel_order& order) {
    files_.trim();
    const arranged tensors = arrange(units_[index].reference, units_[index].run, *chosen_[index].chosen);
    return measure(tensors.reference, order.undo(tensors.replicas[0]), files_);
  }

 private:
  open_tensors& files_;
  const std::vector<unit>& units_;
  const std::vector<chosen_arrangement>& chosen_;
};

}  // namespace

void adopt_conventions(matching& state, const std::vector<unit>& units, std::vector<chosen_arrangement>& chosen) {
  convention_search search(state, units, chosen);
  for (const channel_order& order : state.values().channel_orders()) {
    std::map<std::string, indices> roles;
    for (std::size_t index = 0; index < units.size(); ++index) {
      if (search.is_comparable(index)) roles[units[index].role()].push_back(index);
    }
    std::map<std::size_t, const indices*> candidates;
    std::vector<bool> reordered(units.size());
    for (const auto& [name, role] : roles) {
      const auto first = search.first_in_order(role, order);
      if (first) candidates[*first] = &role;
      for (const std::size_t index : role) reordered[index] = first.has_value();
    }
    for (const auto& [first, role] : candidates) {
      const auto after = search.distance_after(first, reordered);
      const double limit =
          std::clamp(noise_growth * search.distance(first, order).distance, close_distance, related_distance);
      // Two roles in one order are the factors of a product, as Q and K are. If that is wrong, the fault shows there.
      if (!after || (*after > limit && candidates.size() != 2)) continue;
      for (const std::size_t index : *role) {
        arrangement how = *chosen[index].chosen;
        how.fit.channels = order;
        chosen[index] = {std::make_shared<const arrangement>(how)};
      }
      state.notes.push_back(formatted(
          "{} and its like in other layers hold each group of {} channels in another order, which is taken for the "
          "engine's convention and undone; that is a bug if what reads them expects the reference's order",
          printable(units[first].run.stored().name), order.places.size()));
    }
  }
}

}  // namespace kernelscope::diagnose::match
