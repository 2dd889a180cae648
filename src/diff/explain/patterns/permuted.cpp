#include <limits>
#include <numeric>

#include "core/format.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"

// Slices along one axis that have traded places.

namespace kernelscope::diagnose::patterns {
namespace {

/// Slices are matched by this many of their elements.
constexpr std::int64_t signature_length = 32;
/// Matching is quadratic in the number of wrong slices.
constexpr std::int64_t most_wrong_slices = 16384;
/// If this many slices in a row find no match, the rest is not tried.
constexpr std::size_t trial = 16;

using mapping = std::vector<std::int64_t>;

/// For each slice of the run, the slice of the reference that it is most like. Only wrong slices are candidates: a
/// slice that is right in its own place has not moved.
std::optional<mapping> match_slices(const decoded_pair& pair, const slicing& cut) {
  const std::vector<std::int64_t> places = scattered(pair.size / cut.length, signature_length);
  const auto length = std::ssize(places);
  const double allowed = std::pow(std::clamp(4 * pair.noise, 0.02, 0.6), 2) * static_cast<double>(length);
  mapping wrong;
  std::vector<float> xs, ys, weights;
  std::vector<double> stay;
  for (std::int64_t slice = 0; slice < cut.length && std::ssize(wrong) <= most_wrong_slices; ++slice) {
    const auto at = [&](std::int64_t place) {
      return (place / cut.inner * cut.length + slice) * cut.inner + place % cut.inner;
    };
    double distance = 0;
    for (const std::int64_t place : places) distance += std::pow(pair.error_at(at(place)), 2);
    if (distance <= allowed / 2) continue;
    wrong.push_back(slice);
    stay.push_back(distance);
    for (const std::int64_t place : places) {
      xs.push_back(pair.x[at(place)]);
      ys.push_back(pair.y[at(place)]);
      weights.push_back(pair.weight[at(place)]);
    }
  }
  if (wrong.size() < 2 || std::ssize(wrong) > most_wrong_slices) return std::nullopt;

  mapping source(cut.length);
  std::iota(source.begin(), source.end(), 0);
  std::size_t matched = 0;
  for (std::size_t to = 0; to < wrong.size(); ++to) {
    double best = std::min(allowed * 2, 0.3 * stay[to]);
    for (std::size_t from = 0; from < wrong.size(); ++from) {
      double distance = 0;
      for (std::int64_t i = 0; i < length && distance < best; ++i) {
        const double miss = (ys[to * length + i] - xs[from * length + i]) * weights[from * length + i];
        distance += miss * miss;
      }
      if (distance >= best) continue;
      best = distance;
      source[wrong[to]] = wrong[from];
    }
    matched += source[wrong[to]] != wrong[to] ? 1 : 0;
    if (to == trial && matched == 0) return std::nullopt;
  }
  if (matched < 2 || matched * 10 < wrong.size() * 7) return std::nullopt;
  // A slice of outliers has wide tolerances, and so is the best match for many that are simply wrong.
  std::vector<bool> used(cut.length);
  for (const std::int64_t to : wrong) used[source[to]] = used[source[to]] || source[to] != to;
  if (static_cast<std::size_t>(std::ranges::count(used, true)) * 10 < matched * 8) return std::nullopt;
  return source;
}

/// Whether nearly all slices follow a rule. Noise spoils a few matches.
template <class Rule>
bool follows(const mapping& source, const Rule& rule) {
  std::int64_t misses = 0;
  for (std::int64_t to = 0; to < std::ssize(source); ++to) misses += source[to] == rule(to) ? 0 : 1;
  return misses * 12 <= std::ssize(source);
}

bool describe_within_groups(const mapping& source, const std::string& noun, explanation& how) {
  const std::int64_t length = std::ssize(source);
  for (std::int64_t group = length; group >= 2; --group) {
    if (length % group != 0) continue;
    const std::int64_t half = group / 2;
    const std::string scope = group == length ? "" : formatted(" within each group of {}", group);
    const auto matches = [&](const auto& rule, const char* kind, const char* text, const char* guess) {
      if (!follows(source, [&](std::int64_t to) { return to - to % group + rule(to % group); })) return false;
      how.measured.push_back(formatted("The {}s {}{}.", noun, text, scope));
      how.guesses.emplace_back(guess);
      how.evidence.insert({{"kind", kind}, {"group", group}});
      return true;
    };
    const char* const pairs =
        "One side pairs neighbours and the other pairs halves, as rotary embeddings and fused "
        "gate and up weights differ.";
    if (group % 2 == 0 &&
        (matches([&](std::int64_t i) { return (i + half) % group; }, "swapped_halves", "have their halves swapped",
                 group == 2 ? "Check the order within a packed pair."
                            : "Check the order of two fused parts, or rotate_half.") ||
         (group > 2 && (matches([&](std::int64_t i) { return i / 2 + i % 2 * half; }, "interleaved",
                                "are the reference's two halves, interleaved", pairs) ||
                        matches([&](std::int64_t i) { return i % half * 2 + i / half; }, "deinterleaved",
                                "are the reference's even ones, then its odd ones", pairs))))) {
      return true;
    }
    if (matches([&](std::int64_t i) { return group - 1 - i; }, "reversed", "are reversed",
                "Check the sign of a stride.")) {
      return true;
    }
  }
  return false;
}

void describe_blocks(const mapping& source, const std::string& noun, explanation& how) {
  constexpr std::size_t most_shown = 32;
  const std::int64_t length = std::ssize(source);
  for (std::int64_t block = length / 2; block >= 1; --block) {
    if (length % block != 0) continue;
    mapping order;
    for (std::int64_t start = 0; start < length; start += block) {
      mapping votes;
      for (std::int64_t i = start; i < start + block; ++i) votes.push_back(source[i] / block);
      std::ranges::sort(votes);
      order.push_back(votes[block / 2]);
    }
    const bool moves = !std::ranges::is_sorted(order) || order.front() != 0;
    if (block > 1 &&
        !(moves && follows(source, [&](std::int64_t to) { return order[to / block] * block + to % block; }))) {
      continue;
    }
    std::string list;
    std::size_t shown = 0;
    for (std::size_t to = 0; to < order.size() && shown <= most_shown; ++to) {
      if (order[to] == static_cast<std::int64_t>(to)) continue;
      list += ++shown > most_shown ? ", ..." : formatted("{}{} <- {}", list.empty() ? "" : ", ", to, order[to]);
    }
    how.measured.push_back(
        formatted("{} have traded places (run <- reference): {}.",
                  block == 1 ? formatted("Whole {}s", noun) : formatted("Blocks of {} {}s", block, noun), list));
    if (block > 1)
      how.guesses.push_back(formatted("If a head or shard is {} long, check how they are numbered.", block));
    how.evidence.insert({{"kind", "blocks"}, {"group", block}, {"permutation", order}});
    return;
  }
}

}  // namespace

std::optional<explanation> slices_permuted(const decoded_pair& pair) {
  for (const slicing& cut : pair.slicings()) {
    // Single elements match by chance unless they are precise.
    if (pair.size / cut.length < 4 && pair.noise > 1e-5 && cut.length > 64) continue;
    const std::optional<mapping> source = match_slices(pair, cut);
    if (!source) continue;
    const auto from = [&](std::int64_t i) { return i + ((*source)[cut.slice_of(i)] - cut.slice_of(i)) * cut.inner; };
    if (pair.misfit([&](std::int64_t i) {
          return pair.y[i] - (pair.y[i] - pair.x[from(i)]) * pair.weight[from(i)] / pair.weight[i];
        }) > 0.5 * pair.error) {
      continue;
    }
    explanation how{"permuted"};
    if (cut.axis != slicing::no_axis) how.evidence["axis"] = std::int64_t{cut.axis};
    if (!describe_within_groups(*source, slice_noun(pair, cut), how))
      describe_blocks(*source, slice_noun(pair, cut), how);
    return how;
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose::patterns
