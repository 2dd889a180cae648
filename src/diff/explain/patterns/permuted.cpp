#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/slice_matcher.hpp"
#include "diff/measure/quantile.hpp"

// Slices along one axis that have traded places.

namespace kernelscope::diagnose::patterns {
namespace {

using move_rule = sweep::element_move::rule;

/// A way to reorder the slices of each group.
struct reordering {
  move_rule rule;
  const char *kind, *text, *guess;
};

constexpr const char* pairs_guess = "One side pairs neighbours and the other halves, as in rotary embeddings or gates.";
constexpr reordering reorderings[] = {
    {move_rule::swapped_halves, "swapped_halves", "have their halves swapped",
     "Check the order of two fused or packed parts, or rotate_half."},
    {move_rule::interleaved, "interleaved", "are the reference's two halves, interleaved", pairs_guess},
    {move_rule::deinterleaved, "deinterleaved", "are the reference's even ones, then its odd ones", pairs_guess},
    {move_rule::reversed, "reversed", "are reversed", "Check the sign of a stride."},
};

/// The largest first.
indices divisors_of(std::int64_t length) {
  indices divisors;
  for (std::int64_t small = 1; small * small <= length; ++small) {
    if (length % small != 0) continue;
    divisors.push_back(small);
    if (small * small < length) divisors.push_back(length / small);
  }
  std::ranges::sort(divisors, std::greater());
  return divisors;
}

/// Noise spoils some matches, so they only suggest a rule, which the values then confirm.
std::optional<explanation> try_rule(const failed_pair& pair, const slicing& cut, const sweep::element_move& move,
                                    explanation how) {
  const std::optional<fitting_move> found = first_fitting_move(pair, {move});
  if (!found) return std::nullopt;
  if (cut.axis != slicing::no_axis) how.evidence["axis"] = std::int64_t{cut.axis};
  add_residual(how, pair, found->residual);
  return how;
}

std::optional<explanation> in_groups(const failed_pair& pair, const slicing& cut, std::int64_t group) {
  for (const reordering& each : reorderings) {
    if (group % 2 != 0 && each.rule != move_rule::reversed) continue;
    explanation how{"permuted", {}, {each.guess}, {{"kind", each.kind}, {"group", group}}};
    say(how, "The {}s {}{}.", slice_noun(pair, cut), each.text,
        group == cut.length ? "" : formatted(" within each group of {}", group));
    if (auto confirmed = try_rule(pair, cut, {each.rule, cut.length, cut.inner, group}, how)) return confirmed;
  }
  return std::nullopt;
}

std::optional<explanation> in_blocks(const failed_pair& pair, const slicing& cut, const indices& source,
                                     std::int64_t block) {
  constexpr std::int64_t most_shown = 32;
  indices order, votes;
  std::string moves;
  for (std::int64_t to = 0, shown = 0; to < cut.length / block; ++to) {
    votes.assign(source.begin() + to * block, source.begin() + (to + 1) * block);
    std::erase(votes, -1);
    order.push_back(votes.empty() ? to : quantile(votes, 0.5) / block);
    if (order[to] == to || shown++ > most_shown) continue;
    moves += shown > most_shown ? ", ..." : formatted(", {} <- {}", to, order[to]);
  }
  // A slice of outliers has wide tolerances, and so is the best match for many that are simply wrong.
  std::vector<bool> is_used(order.size());
  for (const std::int64_t from : order) is_used[from] = true;
  if (moves.empty() || std::ranges::count(is_used, true) * 2 < std::ssize(order)) return std::nullopt;
  explanation how{"permuted", {}, {}, {{"kind", "blocks"}, {"group", block}, {"permutation", order}}};
  say(how, "{} {}s have moved (run <- reference): {}.", block == 1 ? "Whole" : formatted("Blocks of {}", block),
      slice_noun(pair, cut), moves.substr(2));
  if (block > 1) guess(how, "If a head or shard is {} long, check how they are numbered.", block);
  return try_rule(pair, cut, {move_rule::blocks, cut.length, cut.inner, block, order.data()}, std::move(how));
}

}  // namespace

std::optional<explanation> slices_permuted(const failed_pair& pair) {
  for (std::size_t i = 0; i < pair.cuts.size(); ++i) {
    const slicing& cut = pair.cuts[i];
    // Single elements match by chance unless they are few or precise.
    if (pair.size / cut.length < 4 && pair.noise > 1e-5 && cut.length > 64) continue;
    const slice_matcher matcher(pair, cut, pair.sums.slices[i]);
    if (!matcher.finds_any_move()) continue;
    const indices divisors = divisors_of(cut.length);
    for (const std::int64_t group : divisors) {
      if (auto how = group >= 2 ? in_groups(pair, cut, group) : std::nullopt) return how;
    }
    const indices source = matcher.sources();
    for (const std::int64_t block : divisors) {
      if (auto how = 2 * block <= std::ssize(source) ? in_blocks(pair, cut, source, block) : std::nullopt) return how;
    }
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose::patterns
