// Traced choices, such as a router's experts or the next token.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "backend/cpu/decode.hpp"
#include "diff/measure/closer_look.hpp"
#include "diff/measure/scores.hpp"

namespace kernelscope::diagnose {
namespace {

/// Scores come at most this many tensors before their choices.
constexpr std::int64_t scores_reach = 8;
/// No router gives a token more experts.
constexpr std::int64_t most_hidden_choices = 16;
/// Choices are held whole.
constexpr std::int64_t most_choices = 1 << 22;

std::vector<double> decoded(const tensor_view& values) {
  std::vector<double> result(values.size());
  cpu::decode(collapse(values), 0, values.size(), result.data());
  return result;
}

/// A token's choices, sorted. Empty unless they are different numbers from 0 up to `width`.
std::vector<std::int64_t> set_of(const std::vector<double>& all, std::int64_t token, std::int64_t k,
                                 std::int64_t width) {
  std::vector<std::int64_t> chosen;
  for (const double choice : std::span(all).subspan(token * k, k)) {
    if (!(choice >= 0 && choice < static_cast<double>(width))) return {};
    chosen.push_back(static_cast<std::int64_t>(choice));
  }
  std::ranges::sort(chosen);
  return std::ranges::adjacent_find(chosen) == chosen.end() ? chosen : std::vector<std::int64_t>();
}

struct comparison_of_choices {
  excused_part part;
  /// Whether each side chose its best scores.
  bool reference_follows = true, run_follows = true;
};

/// Nothing if the indices cannot be choices among these scores.
std::optional<comparison_of_choices> compare(const std::vector<double>& x, const std::vector<double>& y, scores& from) {
  const std::int64_t k = std::ssize(x) / from.tokens();
  if (std::ssize(x) % from.tokens() != 0 || k > from.width()) return std::nullopt;
  comparison_of_choices result{{.k = k, .tokens = from.no_tokens()}};
  for (std::int64_t token = 0; token < from.tokens(); ++token) {
    const std::vector expected = set_of(x, token, k, from.width()), actual = set_of(y, token, k, from.width());
    if (expected.empty() || actual.empty()) return std::nullopt;
    result.reference_follows = result.reference_follows && from.are_best(token, expected, false);
    if (expected == actual) continue;
    result.run_follows = result.run_follows && from.are_best(token, actual, true);
    result.part.tokens.members[token] = true;
    result.part.changed_choices += std::ranges::count_if(
        actual, [&](std::int64_t choice) { return !std::ranges::binary_search(expected, choice); });
  }
  return result;
}

}  // namespace

std::optional<excused_part> excuse_choices(const observed_run& run, std::int64_t position) {
  if (element_count(run.pairs[position].shape) > most_choices) return std::nullopt;
  const pair_values indices = read_valid(run.pairs[position]);
  const std::vector<double> x = decoded(indices.reference.view), y = decoded(indices.run.view);
  std::optional<excused_part> hidden;
  for (std::int64_t at = position - 1; at >= std::max<std::int64_t>(position - scores_reach, 0); --at) {
    if (run.seen[at].is != observation::kind::floats || run.width(at) < 2) continue;
    for (const bool last_position : {false, true}) {
      scores from(run.pairs[at], run.seen[at].format.roundoff, last_position);
      std::optional<comparison_of_choices> found = compare(x, y, from);
      if (!found) continue;
      excused_part& part = found->part;
      part.position = position;
      part.source = at;
      part.chooses_token = part.k == 1 && run.width(at) > run.input_width(at) && run.width(at) != run.model_width;
      part.cause = part.changed_choices > 0 ? excuse::near_tie : excuse::choice_order;
      // A choice of everything is a sort, whose order is its result.
      if (found->reference_follows)
        return found->run_follows && part.k < from.width() ? std::optional(part) : std::nullopt;
      if (hidden || part.k > most_hidden_choices || 2 * part.k > from.width()) continue;
      if (part.changed_choices > 0) part.cause = excuse::hidden_choice;
      hidden = part;
    }
  }
  return hidden;
}

measurement measure_by_choice(const tensor_pair& weights, const tensor_pair& choices, const excused_part& changed) {
  const auto in_order = [&](const tensor_view& values, const tensor_view& indices) {
    const std::vector<double> unsorted = decoded(values), keys = decoded(indices);
    std::vector<std::int64_t> order(std::min(unsorted.size(), keys.size()));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::int64_t i) { return std::pair(i / changed.k, keys[i]); });
    std::vector<double> sorted = unsorted;
    std::ranges::transform(order, sorted.begin(), [&](std::int64_t i) { return unsorted[i]; });
    return sorted;
  };
  const pair_values values = read_valid(weights), indices = read_valid(choices);
  const std::vector<double> x = in_order(values.reference.view, indices.reference.view);
  const std::vector<double> y = in_order(values.run.view, indices.run.view);
  const dims& shape = values.run.view.shape();
  return measure(operands(view(x.data(), shape), view(y.data(), shape), changed.tokens.within(shape)));
}

}  // namespace kernelscope::diagnose
