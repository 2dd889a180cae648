#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/match/stages.hpp"
#include "kernelscope/summarize.hpp"

// Two tensors that lie in the same place and disagree are either a fault or two different tensors, each traced by one
// side. A fault spreads to what follows it, or keeps the reference's values in another order or scale. Two different
// tensors do neither, and do so in every layer.

namespace kernelscope::diagnose::match {
namespace {

constexpr std::size_t neighbours = 3;
constexpr std::size_t longest_scan = 32;
/// How much further apart the tensors after a fault are than those before it, at least.
constexpr double spreading_factor = 2.5;
constexpr std::size_t most_notes = 8;

bool is_guess(const link& joined) {
  return joined.method == pair_method::order ||
         (joined.method == pair_method::values && joined.match && joined.match->distance >= close_distance);
}

/// The nearest links before or after one. Guesses by order count only once they are in `believed`.
std::vector<std::size_t> links_beside(const matching& state, std::size_t link_index, bool after,
                                      const std::set<std::size_t>& believed = {}) {
  const std::size_t index = state.links()[link_index].entries[run_side][0];
  const std::size_t room = after ? state.size(run_side) - 1 - index : index;
  std::vector<std::size_t> found;
  for (std::size_t step = 1; step <= std::min(room, longest_scan) && found.size() < neighbours; ++step) {
    const auto other = state.link_of(run_side, after ? index + step : index - step);
    if (!other || other == link_index) continue;
    if (state.links()[*other].method != pair_method::order || believed.contains(*other)) found.push_back(*other);
  }
  return found;
}

double greatest_distance(matching& state, const std::vector<std::size_t>& links) {
  double greatest = 0;
  for (const std::size_t index : links) greatest = std::max(greatest, state.match_of(index).distance);
  return greatest;
}

/// Whether the run's tensor is the reference's but for a factor, an offset, the order of elements or a part of them.
bool is_akin(matching& state, const link& joined, double noise) {
  const tensor_group group = state.tensors(joined);
  if (group.is_fused()) return joined.method == pair_method::values;
  const piece& reference = group.reference[0][0];
  const piece& run = group.run[0][0];
  const std::vector<arrangement> found = arrangements_of(reference, run, false);
  if (found.empty()) return false;
  const arranged tensors = arrange(reference, run, found[0]);
  const double tolerance = 2 * noise + 1e-4;

  std::vector<sample> samples = take_samples(tensors.reference, tensors.replicas[0], 256, state.values().files());
  if (samples.size() < 8) return false;
  std::vector<double> ratios;
  std::vector<double> offsets;
  std::size_t intact = 0;
  std::size_t blank = 0;
  for (const auto& [flat, a, b] : samples) {
    blank += !std::isfinite(b) && std::isfinite(a) ? 1 : 0;
    if (a == 0 || !std::isfinite(a) || !std::isfinite(b)) continue;
    ratios.push_back(b / a);
    offsets.push_back(b - a);
    intact += std::abs(a - b) <= tolerance * std::abs(a) ? 1 : 0;
  }
  if (2 * blank > samples.size() || 3 * intact > samples.size()) return true;
  const auto agrees_after = [&](double factor, double offset) {
    std::vector<sample> undone = samples;
    for (sample& one : undone) one.second = (one.second - offset) / factor;
    const sampled_distance match = measure(undone);
    return match.telling && match.distance < tolerance;
  };
  if (agrees_after(median(ratios), 0) || agrees_after(1, median(offsets))) return true;

  const summary a = summarize(tensors.reference.read().view.on(device::host()));
  const summary b = summarize(tensors.replicas[0].read().view.on(device::host()));
  // Tensors of one model often have statistics within a few percent of each other.
  const double scale = std::min(tolerance, 0.015) * a.stddev;
  return std::abs(a.mean - b.mean) < scale && std::abs(a.stddev - b.stddev) < scale &&
         std::abs(a.min - b.min) < 4 * scale && std::abs(a.max - b.max) < 4 * scale;
}

bool shapes_fit(matching& state, const link& joined) {
  const tensor_group group = state.tensors(joined);
  if (group.is_fused() || joined.stepped_side) return true;
  const std::vector<arrangement> found = arrangements_of(group.reference[0][0], group.run[0][0], false);
  return std::ranges::any_of(found, [](const arrangement& how) {
    return !how.fit.irregular && element_count(how.fit.padded) < 2 * element_count(how.fit.kept) + 1;
  });
}

struct census {
  explicit census(const matching& state) {
    std::size_t by_name = 0;
    for (const link& joined : state.links()) {
      if (joined.is_removed()) continue;
      ++links;
      anchored += joined.method != pair_method::order ? 1 : 0;
      by_name += joined.method <= pair_method::normalised_name ? 1 : 0;
    }
    names_agree = by_name > 0 && 2 * by_name >= anchored;
    all_paired = state.open_entries(reference_side).empty() && state.open_entries(run_side).empty();
  }

  std::size_t links = 0, anchored = 0;
  /// Then a name that only one side has is most likely a tensor that only one side has.
  bool names_agree = false;
  bool all_paired = false;
};

/// With no pair to go by, the very first tensor may be the faulty one, or the files may have nothing to do with each
/// other. Only a whole sequence of fitting shapes tells them apart.
void check_unanchored(matching& state, const census& counts) {
  constexpr std::size_t shortest_sequence = 3;
  std::size_t fitting = 0;
  for (const link& joined : state.links()) fitting += !joined.is_removed() && shapes_fit(state, joined) ? 1 : 0;
  const std::size_t fewer = std::min(state.side(reference_side).series.size(), state.side(run_side).series.size());
  if (fitting >= shortest_sequence && 5 * fitting >= 4 * fewer) {
    state.notes.emplace_back("no names or values agree, so every pair is a guess: check that both had the same input");
    return;
  }
  for (std::size_t index = 0; index < counts.links; ++index) state.remove(index);
}

/// Whether what follows the guess is much worse than what precedes it. Nothing if the order cannot tell.
std::optional<bool> spreads(matching& state, std::size_t guess, double before, const std::set<std::size_t>& believed) {
  const std::vector<std::size_t> later = links_beside(state, guess, true, believed);
  if (later.empty() || !state.side(run_side).set->ordered) return std::nullopt;
  // Rounding noise also grows quickly in the first layer, but stays far below the error of a guess.
  const double limit = std::max(spreading_factor * before, state.match_of(guess).distance / 10);
  for (const std::size_t index : later) {
    // A tensor that has the reference's values, however misplaced, was computed from the right inputs.
    if (state.match_of(index).distance > limit)
      return !is_akin(state, state.links()[index], std::min(before, close_distance));
  }
  const bool has_grown = before >= close_distance && greatest_distance(state, later) > 1.25 * before;
  return has_grown ? std::nullopt : std::optional(false);
}

/// The error after the first guess may come from a real fault just behind it. Then a later layer shows tensors that
/// are unrelated between neighbours that still agree.
bool is_harmless_later(matching& state, const std::vector<std::size_t>& guesses,
                       const std::set<std::size_t>& believed) {
  constexpr std::size_t most_layers = 6;
  for (std::size_t layer = 1; layer < std::min(guesses.size(), most_layers); ++layer) {
    const double before = greatest_distance(state, links_beside(state, guesses[layer], false));
    const std::vector<std::size_t> later = links_beside(state, guesses[layer], true, believed);
    const double after = later.empty() ? 1 : greatest_distance(state, later);
    const double own = state.match_of(guesses[layer]).distance;
    if (after < related_distance && after <= spreading_factor * before && own > 2 * std::max(before, after))
      return true;
  }
  return false;
}

/// The last tensor of both sides, in one shape. Nothing follows that could show its fault, and it is the result.
bool is_output(const matching& state, const link& joined) {
  constexpr std::int64_t smallest_output = 32;
  for (const std::size_t which : {reference_side, run_side}) {
    if (!state.side(which).set->ordered || joined.entries[which][0] + 1 != state.size(which)) return false;
  }
  const dims& shape = state.side(run_side).entries.back().first().shape;
  return element_count(shape) >= smallest_output &&
         squeezed(shape) == squeezed(state.side(reference_side).entries.back().first().shape);
}

bool is_believable(matching& state, const std::vector<std::size_t>& guesses, const census& counts,
                   const std::set<std::size_t>& believed) {
  const link& first = state.links()[guesses[0]];
  const double before = greatest_distance(state, links_beside(state, guesses[0], false));
  if (before >= related_distance) return true;
  if (first.method == pair_method::values && state.match_of(guesses[0]).distance < spreading_factor * before)
    return true;
  if (is_akin(state, first, std::min(before, close_distance))) return true;

  const std::optional<bool> spreading = spreads(state, guesses[0], before, believed);
  if (spreading == true) return counts.all_paired || !is_harmless_later(state, guesses, believed);
  if (counts.names_agree)
    return guesses.size() == 1 && (first.method == pair_method::values || is_output(state, first));
  if (!shapes_fit(state, first)) return counts.all_paired && guesses.size() == 1;
  return guesses.size() == 1 || counts.all_paired || !spreading;
}

}  // namespace

void prune_guesses(matching& state) {
  const census counts(state);
  if (counts.anchored == 0) {
    check_unanchored(state, counts);
    return;
  }
  // Guesses are judged together if they join the same two roles, by the first: the others may follow a real fault.
  std::map<std::pair<std::size_t, std::size_t>, std::size_t> group_of;
  std::vector<std::vector<std::size_t>> groups;
  for (std::size_t index = 0; index < state.size(run_side); ++index) {
    const auto found = state.link_of(run_side, index);
    if (!found) continue;
    const link& joined = state.links()[*found];
    if (joined.entries[run_side][0] != index || !is_guess(joined)) continue;
    const std::pair roles(state.at(reference_side, joined.entries[reference_side][0]).role,
                          state.at(run_side, index).role);
    const auto [place, added] = group_of.try_emplace(roles, groups.size());
    if (added) groups.emplace_back();
    groups[place->second].push_back(*found);
  }

  // From the end, since a guess is judged by what follows it.
  std::set<std::size_t> believed;
  std::vector<const std::vector<std::size_t>*> doubtful;
  for (auto guesses = groups.rbegin(); guesses != groups.rend(); ++guesses) {
    state.report_progress("checking guesses", static_cast<std::size_t>(guesses - groups.rbegin()), groups.size());
    if (is_believable(state, *guesses, counts, believed)) {
      believed.insert(guesses->begin(), guesses->end());
    } else {
      doubtful.push_back(&*guesses);
    }
  }
  std::ranges::reverse(doubtful);
  std::size_t notes = 0;
  for (const std::vector<std::size_t>* guesses : doubtful) {
    const link& first = state.links()[guesses->front()];
    if (shapes_fit(state, first) && ++notes <= most_notes) {
      const std::string others = guesses->size() > 1 ? formatted(" (and {} more like it)", guesses->size() - 1) : "";
      state.notes.push_back(formatted(
          "{}{} lies where the reference has {}, but their values differ and no error follows from it, so they are "
          "taken for different tensors; a map can pair them",
          printable(state.at(run_side, first.entries[run_side][0]).name()), others,
          printable(state.at(reference_side, first.entries[reference_side][0]).name())));
    }
    for (const std::size_t index : *guesses) state.remove(index);
  }
}

}  // namespace kernelscope::diagnose::match
