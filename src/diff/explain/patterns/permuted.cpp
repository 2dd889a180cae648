#include <set>

#include "diff/explain/patterns/patterns.hpp"
#include "diff/measure/quantile.hpp"

// Slices along one axis that have traded places.

namespace kernelscope::diagnose::patterns {
namespace {

/// Slices are matched by so many of their elements, in quadratic time. If the first few find no match, none will.
constexpr std::int64_t signature_length = 32, most_wrong_slices = 16384, trial = 16;

/// For each slice of the run, the wrong slice of the reference that it is most like; -1 if it is wrong and like none.
/// Empty if no slice has moved.
indices match_slices(const failed_pair& pair, const slicing& cut, const std::vector<moments>& slices) {
  const double allowed = squared(std::clamp(4 * pair.noise, 0.02, 0.6));
  const indices places = scattered(pair.size / cut.length, signature_length);
  indices source, wrong;
  std::vector<strip> signatures;
  for (std::int64_t slice = 0; slice < cut.length && std::ssize(wrong) <= most_wrong_slices; ++slice) {
    source.push_back(2 * squared(slices[slice].level()) > allowed ? -1 : slice);
    if (source.back() >= 0) continue;
    wrong.push_back(slice);
    strip& signature = signatures.emplace_back();
    for (const std::int64_t i : places)
      signature.push_back(pair.at((i / cut.inner * cut.length + slice) * cut.inner + i % cut.inner));
  }
  std::int64_t matched = 0;
  for (std::int64_t to = 0; to < std::ssize(wrong) && (matched > 0 || to < trial); ++to) {
    const moments in_place = sum_over(signatures[to], moments::of);
    double best = std::min(2 * allowed * in_place.count, 0.3 * in_place.ee);
    for (std::size_t from = 0; from < wrong.size(); ++from) {
      double distance = 0;
      for (std::size_t i = 0; i < places.size() && distance < best; ++i)
        distance += squared((signatures[to][i].y - signatures[from][i].x) * signatures[from][i].weight);
      if (distance < best) std::tie(best, source[wrong[to]]) = std::tie(distance, wrong[from]);
    }
    matched += one_if(source[wrong[to]] >= 0);
  }
  return matched >= 2 && std::ssize(source) == cut.length ? source : indices{};
}

/// A way to reorder the slices of each group of `n`, as the source of the slice at `i`.
struct reordering {
  const char *kind, *text, *guess;
  std::int64_t (*source)(std::int64_t i, std::int64_t n);
};

constexpr const char* pairs_guess = "One side pairs neighbours and the other halves, as in rotary embeddings or gates.";
constexpr reordering reorderings[] = {
    {"swapped_halves", "have their halves swapped", "Check the order of two fused or packed parts, or rotate_half.",
     [](auto i, auto n) { return n % 2 == 0 ? (i + n / 2) % n : i; }},
    {"interleaved", "are the reference's two halves, interleaved", pairs_guess,
     [](auto i, auto n) { return n % 2 == 0 ? i / 2 + i % 2 * (n / 2) : i; }},
    {"deinterleaved", "are the reference's even ones, then its odd ones", pairs_guess,
     [](auto i, auto n) { return n % 2 == 0 ? i % (n / 2) * 2 + i / (n / 2) : i; }},
    {"reversed", "are reversed", "Check the sign of a stride.", [](auto i, auto n) { return n - 1 - i; }},
};

/// Noise spoils some matches, so they only suggest a rule, which the values then confirm.
std::optional<explanation> try_rule(const failed_pair& pair, const slicing& cut, const auto& rule, explanation how) {
  const auto source = [&](std::int64_t flat) {
    return flat + (rule(cut.slice_of(flat)) - cut.slice_of(flat)) * cut.inner;
  };
  const std::optional<double> residual = residual_of_move(pair, source);
  if (!residual) return std::nullopt;
  if (cut.axis != slicing::no_axis) how.evidence["axis"] = std::int64_t{cut.axis};
  add_residual(how, pair, *residual);
  return how;
}

std::optional<explanation> in_groups(const failed_pair& pair, const slicing& cut, std::int64_t group) {
  for (const reordering& each : reorderings) {
    explanation how{"permuted", {}, {each.guess}, {{"kind", each.kind}, {"group", group}}};
    say(how, "The {}s {}{}.", slice_noun(pair, cut), each.text,
        group == cut.length ? "" : formatted(" within each group of {}", group));
    const auto rule = [&](std::int64_t to) { return to - to % group + each.source(to % group, group); };
    if (auto confirmed = try_rule(pair, cut, rule, how)) return confirmed;
  }
  return std::nullopt;
}

std::optional<explanation> in_blocks(const failed_pair& pair, const slicing& cut, const indices& source,
                                     std::int64_t block) {
  constexpr std::int64_t most_shown = 32;
  indices order;
  std::string moves;
  for (std::int64_t to = 0, shown = 0; to < cut.length / block; ++to) {
    indices votes(source.begin() + to * block, source.begin() + (to + 1) * block);
    std::erase(votes, -1);
    order.push_back(votes.empty() ? to : quantile(votes, 0.5) / block);
    if (order[to] == to || shown++ > most_shown) continue;
    moves += shown > most_shown ? ", ..." : formatted(", {} <- {}", to, order[to]);
  }
  // A slice of outliers has wide tolerances, and so is the best match for many that are simply wrong.
  if (moves.empty() || std::set(order.begin(), order.end()).size() * 2 < order.size()) return std::nullopt;
  explanation how{"permuted", {}, {}, {{"kind", "blocks"}, {"group", block}, {"permutation", order}}};
  say(how, "{} {}s have moved (run <- reference): {}.", block == 1 ? "Whole" : formatted("Blocks of {}", block),
      slice_noun(pair, cut), moves.substr(2));
  if (block > 1) guess(how, "If a head or shard is {} long, check how they are numbered.", block);
  return try_rule(pair, cut, [&](std::int64_t to) { return order[to / block] * block + to % block; }, how);
}

}  // namespace

std::optional<explanation> slices_permuted(const failed_pair& pair) {
  for (std::size_t i = 0; i < pair.cuts.size(); ++i) {
    const slicing& cut = pair.cuts[i];
    // Single elements match by chance unless they are few or precise.
    if (pair.size / cut.length < 4 && pair.noise > 1e-5 && cut.length > 64) continue;
    const indices source = match_slices(pair, cut, pair.slices[i]);
    for (std::int64_t group = std::ssize(source); group >= 2; --group) {
      if (auto how = cut.length % group == 0 ? in_groups(pair, cut, group) : std::nullopt) return how;
    }
    for (std::int64_t block = std::ssize(source) / 2; block >= 1; --block) {
      if (auto how = cut.length % block == 0 ? in_blocks(pair, cut, source, block) : std::nullopt) return how;
    }
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose::patterns
