// Choices that are not traced. Any tensor has rows whose largest values trade places. So a flip accounts for an error
// only if the tokens that went wrong are those that flipped, in this layer and in the others.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "diff/measure/closer_look.hpp"
#include "diff/measure/rough_rows.hpp"
#include "diff/measure/scores.hpp"

namespace kernelscope::diagnose {
namespace {

/// Scores come at most this many tensors before the first that their choice changes.
constexpr std::int64_t flip_reach = 8;
/// A router has at most so many experts and choices, and at least `least_narrowing` inputs for each expert.
constexpr std::int64_t most_experts = 1024, most_chosen = 16, least_narrowing = 4;
/// Enough tokens of other layers to show that a plain projection's flips change nothing.
constexpr std::int64_t tokens_checked = 384;
/// A step's token ids and its embeddings are among its first tensors.
constexpr std::int64_t inputs_of_step = 3;
/// Another token's embedding has little in common with the right one.
constexpr double least_token_change = 0.2;

/// Each token's error, or 0 if it has no element above `least`. Empty if the axes do not number the tokens.
std::vector<double> token_errors(const tensor_pair& pair, const token_set& all, double least,
                                 const exclusion& excluded) {
  const pair_values values = read_valid(pair);
  const exclusion units = all.within(values.run.view.shape());
  if (units.units.size() != all.members.size()) return {};
  using token_part = std::pair<std::size_t, double>;
  const auto add_row = [&](std::int64_t flat, std::span<const float> rest, std::vector<token_part>& parts) {
    while (!rest.empty()) {
      const std::int64_t length = std::min(std::ssize(rest), units.unit_size - flat % units.unit_size);
      const double squares = std::transform_reduce(rest.begin(), rest.begin() + length, 0.0, std::plus(),
                                                   [](double error) { return error * error; });
      parts.emplace_back(units.unit_of(flat) % all.members.size(), squares);
      flat += length;
      rest = rest.subspan(length);
    }
    return true;
  };
  std::vector<double> errors(all.members.size());
  const operands both(values.reference.view, values.run.view, excluded);
  for (const auto& [token, squares] : search_rough_rows<token_part>(both, least, add_row)) errors[token] += squares;
  const auto length = static_cast<double>(values.run.view.size()) / static_cast<double>(errors.size());
  for (double& error : errors) error = std::sqrt(error / length);
  return errors;
}

/// For one k, how well flips and wrong tokens go together.
struct tally {
  token_set changed;
  /// Wrong tokens whose top k is the same, or in doubt. Tokens that flipped and are right.
  std::int64_t unexplained = 0, followed = 0, harmless = 0;
  /// Of all the tokens that were looked at, those in doubt.
  std::int64_t tokens = 0, in_doubt = 0;

  bool holds() const {
    // Where many tokens are tied, a tie at the wrong ones is no evidence.
    const bool ties_are_rare = in_doubt - followed <= 2 + tokens / 4;
    return unexplained == 0 && followed > 0 && 2 * harmless <= followed && ties_are_rare && 2 * in_doubt <= 2 + tokens;
  }
};

/// In other layers a token may be wrong from before, so only its flips count.
void count_layer(const observed_run& run, std::int64_t scores_at, std::int64_t result_at, bool last_position,
                 double least, const exclusion& excluded, std::vector<tally>& tallies, bool is_suspect) {
  scores from(run.pairs[scores_at], run.seen[scores_at].format.roundoff, last_position);
  const double quiet = std::min(least / 2, 3 * run.seen[result_at].measured.levels[typical_row]);
  const std::vector<double> errors = token_errors(run.pairs[result_at], from.no_tokens(), quiet, excluded);
  const exclusion gone = is_suspect ? excluded : exclusion{};
  const std::int64_t token_size = element_count(run.pairs[result_at].shape) / from.tokens();
  for (std::int64_t token = 0; token < std::ssize(errors); ++token) {
    if (gone.holds(token * token_size)) continue;
    const std::vector<scores::outcome> outcomes = from.compare_top(token, std::ssize(tallies));
    for (std::size_t k = 0; k < tallies.size(); ++k) {
      const bool in_doubt = outcomes[k] != scores::outcome::same, flipped = outcomes[k] == scores::outcome::flipped;
      ++tallies[k].tokens;
      tallies[k].in_doubt += in_doubt ? 1 : 0;
      tallies[k].harmless += flipped && errors[token] < quiet ? 1 : 0;
      tallies[k].followed += (is_suspect ? in_doubt : flipped) && errors[token] > least ? 1 : 0;
      if (!is_suspect) continue;
      tallies[k].unexplained += !in_doubt && errors[token] > least ? 1 : 0;
      tallies[k].changed.members[token] = in_doubt && errors[token] > quiet;
    }
    if (std::ranges::count(tallies, 0, &tally::unexplained) == 0) return;
  }
}

/// The places of the same two tensors in the nearest other layers.
std::vector<std::int64_t> other_layers(const observed_run& run, std::int64_t scores_at, std::int64_t position) {
  constexpr std::int64_t longest_search = 4096;
  const auto is_like = [&](std::int64_t a, std::int64_t b) {
    return a >= 0 && a < std::ssize(run.pairs) && run.pairs[a].role == run.pairs[b].role &&
           run.pairs[a].shape == run.pairs[b].shape && run.seen[a].is == observation::kind::floats;
  };
  const std::int64_t tokens = element_count(run.pairs[scores_at].shape) / run.width(scores_at);
  std::vector<std::int64_t> shifts;
  for (std::int64_t distance = 1; distance < longest_search && std::ssize(shifts) * tokens < tokens_checked;
       ++distance) {
    for (const std::int64_t shift : {-distance, distance}) {
      if (is_like(scores_at + shift, scores_at) && is_like(position + shift, position)) shifts.push_back(shift);
    }
  }
  return shifts;
}

std::optional<excused_part> try_scores(const observed_run& run, std::int64_t at, std::int64_t position, bool routes,
                                       bool last_position, double least, const exclusion& excluded) {
  const std::int64_t most = routes ? std::min(most_chosen, run.width(at) / 2) : 1;
  std::vector<tally> tallies(most, {scores(run.pairs[at], 0, last_position).no_tokens()});
  count_layer(run, at, position, last_position, least, excluded, tallies, true);
  if (std::ranges::none_of(tallies, [](const tally& one) { return one.unexplained == 0 && one.followed > 0; }))
    return {};
  for (const std::int64_t shift : routes ? other_layers(run, at, position) : std::vector<std::int64_t>()) {
    count_layer(run, at + shift, position + shift, false, least, {}, tallies, false);
  }
  const auto found = std::ranges::find_if(tallies, &tally::holds);
  if (found == tallies.end()) return std::nullopt;
  return excused_part{.cause = excuse::near_tie,
                      .position = position,
                      .source = at,
                      .k = found - tallies.begin() + 1,
                      .tokens = found->changed,
                      .chooses_token = !routes};
}

/// Whether its role is among the trace's first, and comes once in a step: no more often than the first and the last.
bool opens_step(std::span<const tensor_pair> pairs, std::int64_t position) {
  const auto count = [](std::span<const tensor_pair> among, const tensor_pair& like) {
    return std::ranges::count(among, like.role, &tensor_pair::role);
  };
  return count(pairs.first(std::min(position, inputs_of_step)), pairs[position]) > 0 &&
         count(pairs, pairs[position]) <= 1 + std::min(count(pairs, pairs.front()), count(pairs, pairs.back())) &&
         count(pairs, pairs.front()) > 1;
}

}  // namespace

std::optional<excused_part> excuse_tokens(const observed_run& run, std::int64_t position, double least,
                                          const exclusion& excluded) {
  for (std::int64_t at = position - 1; at >= std::max<std::int64_t>(position - flip_reach, 0); --at) {
    const std::int64_t width = run.width(at);
    if (run.seen[at].is != observation::kind::floats || width < 2 || run.seen[at].measured.rms == 0) continue;
    if (width <= most_experts && width * least_narrowing <= std::min(run.model_width, run.width(position))) {
      if (auto part = try_scores(run, at, position, true, false, least, excluded)) return part;
    }
    if (width <= run.width(position) || !opens_step(run.pairs, position)) continue;
    // Scores of two axes are either one sequence's positions or a batch.
    for (const bool last_position : {false, true}) {
      const double gross = std::max(least, least_token_change);
      if (auto part = try_scores(run, at, position, false, last_position, gross, excluded)) return part;
    }
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose
