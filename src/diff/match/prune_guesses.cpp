#include <cmath>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/match/stages.hpp"
#include "diff/match/structure.hpp"
#include "kernelscope/summarize.hpp"

// Two linked tensors that disagree are either a fault or two different tensors. A fault reaches what follows it. Two
// different tensors disagree between neighbours that agree, and do so in every layer.

namespace kernelscope::diagnose::match {
namespace {

/// These bound the work for one link, and for one role.
constexpr std::size_t longest_pruning_scan = 32, most_layers = 6;
/// Where noise jumps, as at the first rounding, it stays under this share of the error of a fault.
constexpr double least_reach = 0.1;
/// The right tensors of a layer are within about this factor of each other in their error.
constexpr double standing_out = 2;
constexpr std::size_t most_notes = 8;

/// The nearest links before or after one, among those that are `trusted`.
indices links_beside(const matching& state, std::size_t link_index, bool after, const std::vector<bool>& trusted) {
  const std::size_t which = state.side(run_side).set->ordered ? run_side : reference_side;
  const std::size_t index = state.links()[link_index].first(which);
  const std::size_t room = after ? state.size(which) - 1 - index : index;
  indices found;
  for (std::size_t step = 1; step <= std::min(room, longest_pruning_scan) && found.size() < following_tensors; ++step) {
    const auto other = state.link_of(which, after ? index + step : index - step);
    if (other && other != link_index && trusted[*other]) found.push_back(*other);
  }
  return found;
}

double greatest_distance(matching& state, const indices& links) {
  double greatest = 0;
  for (const std::size_t index : links) greatest = std::max(greatest, state.match_of(index).distance);
  return greatest;
}

/// The link's tensors in their likeliest layout, unless that needs an odd reshape or is mostly padding.
std::optional<arranged> plainly_arranged(matching& state, const link& joined) {
  const auto [reference, run] = state.values().first_step(state.tensors(joined));
  for (const auto& [how, key] : state.values().choices(reference, run)) {
    const bool mostly_padding = element_count(how.fit.padded) > 2 * element_count(how.fit.kept);
    if (!how.fit.irregular && !mostly_padding) return arrange(reference, run, how);
  }
  return std::nullopt;
}

bool shapes_fit(matching& state, const link& joined) {
  return joined.is_fused() || joined.method == pair_method::values || plainly_arranged(state, joined);
}

/// Whether the run holds the reference's values, scaled, offset or moved, or partly intact, or no numbers at all.
bool has_same_source(matching& state, const link& joined, double noise) {
  constexpr std::int64_t sample_count = 256;
  // Different tensors of one model often have statistics within a few percent of each other.
  constexpr double most_change = 0.015;
  // Moving all values gives an error of about 1.4.
  constexpr double least_error = 0.5;
  if (joined.is_fused()) return joined.method == pair_method::values;
  const auto tensors = plainly_arranged(state, joined);
  if (!tensors || tensors->reference.size() < 8) return false;
  const double tolerance = 2 * std::min(noise, close_distance) + 1e-4;
  const auto samples = take_samples(tensors->reference, tensors->replicas[0], sample_count, state.values().files());
  const auto is_intact_or_lost = [&](const sample& one) {
    return std::abs(one.first - one.second) < tolerance * std::abs(one.first) ||
           (std::isfinite(one.first) && !std::isfinite(one.second));
  };
  if (3 * std::ranges::count_if(samples, is_intact_or_lost) > std::ssize(samples)) return true;

  const summary a = summarize(tensors->reference.read().view.on(device::host()));
  const summary b = summarize(tensors->replicas[0].read().view.on(device::host()));
  for (const double factor : {a.stddev / b.stddev, -a.stddev / b.stddev}) {
    std::vector<sample> undone = samples;
    for (sample& one : undone) one.second = (one.second - b.mean) * factor + a.mean;
    if (measure(undone).distance < tolerance) return true;
  }
  // Moved values keep their statistics. So do any others beside a few massive ones that stayed in place.
  if (compare_exactly(tensors->reference.read(), tensors->replicas[0].read()).relative_l2 < least_error) return false;
  const double scale = std::min(tolerance, most_change) * a.stddev;
  return std::abs(a.mean - b.mean) < scale && std::abs(a.stddev - b.stddev) < scale &&
         std::abs(a.min - b.min) < 4 * scale && std::abs(a.max - b.max) < 4 * scale;
}

/// How far apart a link's tensors are, and those around it.
struct surroundings {
  surroundings(matching& state, std::size_t link_index, const std::vector<bool>& trusted)
      : own(state.match_of(link_index).distance),
        before(greatest_distance(state, links_beside(state, link_index, false, trusted))) {
    const auto layer_of = [&](std::size_t index) { return state.first_of(state.links()[index], run_side).layer; };
    std::size_t seen = 0;
    for (const std::size_t later : links_beside(state, link_index, true, trusted)) {
      // A fault reaches the end of its own layer first.
      if (++seen == following_tensors && layer_of(later) == layer_of(link_index) + 1) break;
      const double distance = state.match_of(later).distance;
      after = after.value_or(0);
      // A tensor that has the reference's values, however misplaced, was computed from the right inputs.
      if (!spreads && distance > noise_limit() && has_same_source(state, state.links()[later], before)) break;
      spreads = spreads || distance > noise_limit();
      after = std::max(*after, distance);
    }
  }

  double noise_limit() const { return std::max(noise_growth * before, least_reach * own); }
  double noise() const { return std::max({before, after.value_or(0), settled_distance / standing_out}); }
  bool stands_out() const { return own > standing_out * noise(); }

  double own, before;
  /// Nothing if no link follows.
  std::optional<double> after;
  bool spreads = false;
};

/// Weighs the layers in which the links disagree and harm nothing against those in which they agree.
bool are_different_tensors(matching& state, const indices& links, const std::vector<bool>& trusted) {
  double against = 0, agreeing = 0, closest = 1, furthest = 0;
  for (const std::size_t index : std::span(links).first(std::min(links.size(), most_layers))) {
    const surroundings layer(state, index, trusted);
    if (index == links[0] && layer.stands_out() && has_same_source(state, state.links()[index], layer.before))
      return false;
    if (layer.stands_out() && !layer.spreads && (layer.after || links.size() == 1)) {
      against += layer.own / layer.noise() / standing_out - 1;
      furthest = std::max(furthest, layer.own);
    } else if (layer.spreads) {
      agreeing += 2;
    } else if (!layer.stands_out() && layer.own < related_distance) {
      ++agreeing;
      closest = std::min(closest, layer.own);
    }
  }
  // Different tensors never come much closer than they are without noise.
  return against > agreeing && 2 * closest > furthest;
}

/// A link that has no other layers to go by, and harms nothing, is still kept if nothing else can be meant.
bool has_no_rival(matching& state, std::size_t link_index, const std::vector<bool>& trusted,
                  const std::array<indices, 2>& open, bool names_agree) {
  constexpr std::int64_t smallest_result = 32;
  const link& joined = state.links()[link_index];
  const indices earlier = links_beside(state, link_index, false, trusted);
  const indices later = links_beside(state, link_index, true, trusted);
  const std::size_t place = joined.first(reference_side);
  const auto precedes = [&](std::size_t other) { return state.links()[other].first(reference_side) < place; };
  const auto ends_side = [&](std::size_t side) { return open[side].empty() || open[side].back() < joined.first(side); };
  const bool is_result = later.empty() && (ends_side(reference_side) || ends_side(run_side)) &&
                         state.first_of(joined, run_side).size() >= smallest_result;
  const bool fills_gap = (open[reference_side].empty() || open[run_side].empty()) &&
                         std::ranges::all_of(earlier, precedes) && std::ranges::none_of(later, precedes);
  // Where names agree, a name that only one side has is most likely a tensor that only one side has.
  return is_result || (fills_gap && !names_agree) || state.match_of(link_index).distance < close_distance;
}

/// With no pair to go by, the very first tensor may be the faulty one, or the files may have nothing to do with each
/// other. Only a whole sequence of fitting shapes tells them apart.
void check_unanchored(matching& state) {
  constexpr std::size_t shortest_sequence = 3;
  std::size_t fitting = 0;
  for (const link& joined : state.links()) fitting += !joined.is_removed() && shapes_fit(state, joined);
  const std::size_t fewer = std::min(state.side(reference_side).series.size(), state.side(run_side).series.size());
  if (fitting >= shortest_sequence && 5 * fitting >= 4 * fewer) {
    state.notes.emplace_back("no names or values agree, so every pair is a guess: check that both had the same input");
    return;
  }
  for (std::size_t index = 0; index < state.links().size(); ++index) state.remove(index);
}

/// The links that join the same two roles, in the run's order.
std::vector<indices> links_by_roles(const matching& state) {
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> numbers;
  std::vector<indices> groups;
  for (std::size_t index = 0; index < state.size(run_side); ++index) {
    const auto found = state.link_of(run_side, index);
    if (!found || state.links()[*found].first(run_side) != index) continue;
    const std::size_t role = state.at(run_side, index).role;
    const std::size_t reference_role = state.first_of(state.links()[*found], reference_side).role;
    const auto [place, is_new] = numbers.try_emplace({reference_role, role}, groups.size());
    const bool is_alone = is_new || state.side(run_side).counts_tensors(role);
    (is_alone ? groups.emplace_back() : groups[place->second]).push_back(*found);
  }
  return groups;
}

}  // namespace

void unlink_misleading_names(matching& state) {
  constexpr std::size_t reach = 8;
  // Both distances come from the same samples, so a tenth between them is no chance.
  constexpr double share = 0.9;
  const std::array open{state.open_entries(reference_side), state.open_entries(run_side)};
  if (open[reference_side].empty() && open[run_side].empty()) return;
  const std::vector<bool> trusted(state.links().size(), true);
  const auto has_better_partner = [&](std::size_t link_index) {
    const link& joined = state.links()[link_index];
    if (joined.method == pair_method::map || joined.is_fused() || state.match_of(link_index).is_settled()) return false;
    for (const std::size_t which : {reference_side, run_side}) {
      for (const std::size_t other : around(open[which], joined.first(which), reach)) {
        members entries = joined.entries;
        entries[which] = {other};
        const sampled_distance match = state.values().best(state.tensors(entries));
        if (!match.telling || !match.agrees() || match.distance > share * state.match_of(link_index).distance) continue;
        // A kernel that did nothing also agrees with another tensor, its input. But its error spreads.
        const surroundings layer(state, link_index, trusted);
        return layer.after ? *layer.after <= std::max(layer.noise_limit(), noise_growth * match.distance)
                           : which == run_side;
      }
    }
    return false;
  };
  for (const indices& links : links_by_roles(state)) {
    if (!has_better_partner(links[0]) || (links.size() > 1 && !has_better_partner(links[1]))) continue;
    for (const std::size_t index : links) state.remove(index);
  }
}

void prune_guesses(matching& state) {
  std::vector<bool> trusted;
  std::ptrdiff_t by_name = 0;
  for (const link& joined : state.links()) {
    trusted.push_back(!joined.is_removed() && joined.method != pair_method::order);
    by_name += !joined.is_removed() && joined.method < pair_method::values;
  }
  const std::ptrdiff_t anchors = std::ranges::count(trusted, true);
  if (anchors == 0) return check_unanchored(state);
  const std::array open{state.open_entries(reference_side), state.open_entries(run_side)};
  const std::vector<indices> groups = links_by_roles(state);
  const structure edges(state);
  std::vector<const indices*> dropped;
  // From the end, since a link is judged by what follows it.
  for (auto links = groups.rbegin(); links != groups.rend(); ++links) {
    state.report_progress("checking guesses", static_cast<std::size_t>(links - groups.rbegin()), groups.size());
    const link& first = state.links()[links->front()];
    bool keep = first.method < pair_method::values || state.match_of(links->front()).is_settled();
    if (!keep && first.method == pair_method::order && !shapes_fit(state, first)) {
      keep = open[reference_side].empty() && open[run_side].empty() &&
             (surroundings(state, links->front(), trusted).spreads || (links->size() == 1 && 2 * by_name < anchors));
    } else if (!keep && edges.contradicts(first)) {
      // A run that reads the wrong tensor has other sources too, but its error spreads.
      keep = surroundings(state, links->front(), trusted).spreads;
    } else if (!keep) {
      keep = !are_different_tensors(state, *links, trusted) ||
             (links->size() == 1 && has_no_rival(state, links->front(), trusted, open, 2 * by_name >= anchors));
    }
    for (const std::size_t index : *links) trusted[index] = keep;
    if (!keep) dropped.push_back(&*links);
  }
  std::size_t notes = 0;
  for (auto links = dropped.rbegin(); links != dropped.rend(); ++links) {
    const link& first = state.links()[(*links)->front()];
    if (shapes_fit(state, first) && ++notes <= most_notes) {
      const std::string others = (*links)->size() > 1 ? formatted(" (and {} more like it)", (*links)->size() - 1) : "";
      state.notes.push_back(printable(state.first_of(first, run_side).name()) + others +
                            " lies where the reference has " + printable(state.first_of(first, reference_side).name()) +
                            ", but their values differ and no error follows from it, so they are taken for different "
                            "tensors; a map can pair them");
    }
    for (const std::size_t index : **links) state.remove(index);
  }
}

}  // namespace kernelscope::diagnose::match
