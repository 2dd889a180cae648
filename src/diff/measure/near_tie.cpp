#include "diff/measure/near_tie.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <span>

#include "backend/cpu/decode.hpp"
#include "diff/explain/explain.hpp"

// Any tensor has rows whose largest values trade places. So a flip explains an error only if the tensor is shaped like
// scores, and the tokens that flipped are those that went wrong.

namespace kernelscope::diagnose {
namespace {

/// How far back scores are looked for. Between a router and its block's output, each expert may be traced.
constexpr std::int64_t routing_reach = 1024, step_reach = 8;
constexpr std::size_t most_routers = 4;
constexpr std::int64_t most_experts = 1024, most_chosen = 16;
/// Scores are held whole, as floats.
constexpr std::int64_t most_scores = 1 << 24;
/// Another expert changes a token by at least this much, and another token changes it by at least this much.
constexpr double least_expert_change = 0.01, least_token_change = 0.2;

/// Scores, one row for each token.
struct scores {
  scores(const tensor_view& reference, const tensor_view& run, double roundoff_of_format)
      : choices(reference.shape()[reference.rank() - 1]),
        roundoff(roundoff_of_format),
        x(reference.size()),
        y(x.size()) {
    for (int axis = 0; axis + 1 < reference.rank(); ++axis) shape.push_back(reference.shape()[axis]);
    cpu::decode(collapse(reference), 0, reference.size(), x.data());
    cpu::decode(collapse(run), 0, run.size(), y.data());
    for (std::vector<float>* side : {&x, &y})
      std::ranges::replace_if(*side, [](float v) { return std::isnan(v); }, -INFINITY);
  }

  std::int64_t tokens() const { return std::ssize(x) / choices; }

  double moved(std::int64_t token, std::int64_t choice) const {
    return std::abs(y[token * choices + choice] - x[token * choices + choice]);
  }

  /// By how much choice `a` leads `b`, on the side where it leads less, in units of the scores' own rounding. The
  /// engine may have chosen before that rounding, or broken a tie either way.
  double lead(std::int64_t token, std::int64_t a, std::int64_t b) const {
    const float *xs = &x[token * choices], *ys = &y[token * choices];
    if (std::isinf(xs[b]) && std::isinf(ys[b])) return INFINITY;
    const double step = 2 * roundoff * std::max(std::abs(ys[a]), std::abs(ys[b])) + 1e-30;
    return std::min(xs[a] - xs[b], ys[a] - ys[b]) / step;
  }

  /// The least lead of the reference's top `k` over the rest, for each k from 1 to `most`.
  std::vector<double> margins(std::int64_t token, std::int64_t most) const {
    std::vector<std::int64_t> order(choices);
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + most, order.end(),
                      [&](std::int64_t a, std::int64_t b) { return x[token * choices + a] > x[token * choices + b]; });
    std::vector<double> least(most, INFINITY);
    for (std::int64_t k = 1; k <= most; ++k) {
      for (std::int64_t in = 0; in < k; ++in) {
        for (std::int64_t out = k; out < choices; ++out)
          least[k - 1] = std::min(least[k - 1], lead(token, order[in], order[out]));
      }
    }
    return least;
  }

  dims shape;
  std::int64_t choices;
  double roundoff;
  std::vector<float> x, y;
};

/// A margin below this may have flipped, and one below zero has.
constexpr double doubtful_margin = 1.5;

/// Of the scores that either side chose for a token. One that falls moves each choice after it up by a place.
double largest_move(const scores& from, const operands& indices, std::int64_t token, std::int64_t k) {
  double largest = 0;
  for (std::int64_t i = token * k; i < (token + 1) * k; ++i) {
    for (const layout* side : {&indices.reference, &indices.run}) {
      const double choice = decode(side->type, side->code_at(i));
      if (!(choice >= 0 && choice < static_cast<double>(from.choices))) continue;
      largest = std::max(largest, from.moved(token, static_cast<std::int64_t>(choice)));
    }
  }
  return largest;
}

/// Whether the tensor holds indices, and each that differs names a choice which is tied with the reference's.
std::optional<near_tie> explain_indices(const scores& from, const operands& indices) {
  const std::int64_t tokens = from.tokens();
  if (indices.size % tokens != 0 || indices.size / tokens > from.choices) return std::nullopt;
  near_tie tie{0, indices.size / tokens, {from.shape, std::vector<bool>(tokens)}};
  for (std::int64_t token = 0; token < tokens; ++token) {
    const float* xs = &from.x[token * from.choices];
    const double largest = largest_move(from, indices, token, tie.k);
    for (std::int64_t i = token * tie.k; i < (token + 1) * tie.k; ++i) {
      const double a = decode(indices.reference.type, indices.reference.code_at(i));
      const double b = decode(indices.run.type, indices.run.code_at(i));
      if (a == b || indices.excluded.holds(i)) continue;
      if (!(std::min(a, b) >= 0 && std::max(a, b) < static_cast<double>(from.choices))) return std::nullopt;
      const auto first = static_cast<std::int64_t>(a), second = static_cast<std::int64_t>(b);
      const double moved = from.moved(token, second) + largest;
      const double rounding = 2 * doubtful_margin * from.roundoff * std::abs(xs[first]);
      if (!(std::abs(xs[first] - xs[second]) <= 2 * moved + rounding)) return std::nullopt;
      tie.tokens.members[token] = true;
    }
  }
  return tie;
}

/// Whether the reference's indices are its top scores, and the run has one whose score is nowhere near them.
bool names_a_loser(const scores& from, const operands& indices) {
  const std::int64_t k = indices.size / from.tokens();
  if (indices.size % from.tokens() != 0 || k >= from.choices) return false;
  bool found = false;
  for (std::int64_t token = 0; token < from.tokens(); ++token) {
    std::vector<float> sorted(&from.x[token * from.choices], &from.x[token * from.choices] + from.choices);
    std::ranges::nth_element(sorted, sorted.begin() + k - 1, std::greater());
    const double last = sorted[k - 1], rounding = 2 * doubtful_margin * from.roundoff * std::abs(last);
    const auto shortfall = [&](const layout& side, std::int64_t i) -> double {
      const double choice = decode(side.type, side.code_at(i));
      if (!(choice >= 0 && choice < static_cast<double>(from.choices))) return INFINITY;
      return last - from.x[token * from.choices + static_cast<std::int64_t>(choice)];
    };
    const double moved = 4 * largest_move(from, indices, token, k);
    for (std::int64_t i = token * k; i < (token + 1) * k; ++i) {
      if (shortfall(indices.reference, i) > rounding) return false;
      found = found || (!indices.excluded.holds(i) && shortfall(indices.run, i) > moved + rounding);
    }
  }
  return found;
}

/// Each token's error in a tensor; empty if its axes do not number the tokens.
std::vector<double> token_errors(const decoded_pair& wrong, const token_set& all) {
  const exclusion units = all.within(wrong.shape);
  if (units.units.size() != all.members.size() || wrong.is_cropped()) return {};
  std::vector<double> errors(all.members.size());
  for (std::int64_t i = 0; i < wrong.size; ++i)
    errors[units.unit_of(i) % std::ssize(errors)] += std::pow(wrong.error_at(i), 2);
  for (double& error : errors)
    error = std::sqrt(error * static_cast<double>(errors.size()) / static_cast<double>(wrong.size));
  return errors;
}

/// Finds a k at which every wrong token may have flipped, and most that did flip are wrong.
std::optional<near_tie> explain_tokens(const scores& from, const std::vector<double>& errors, const exclusion& gone,
                                       double limit, std::int64_t most) {
  std::vector<near_tie> ties(most, {0, 0, {from.shape, std::vector<bool>(errors.size())}});
  std::vector<std::int64_t> unexplained(most), harmless(most), doubtful(most);
  std::int64_t wrong = 0, live = 0;
  // Noise alone takes the odd token past the limit. One that is slight beside the flip stays in, and is judged as ever.
  const double slight = std::clamp(std::ranges::max(errors) / 3, limit, 2 * limit);
  for (std::int64_t token = 0; token < from.tokens(); ++token) {
    if (gone.holds(token * from.choices)) continue;
    const std::vector<double> margins = from.margins(token, most);
    wrong += errors[token] > slight ? 1 : 0;
    ++live;
    for (std::int64_t k = 0; k < most; ++k) {
      unexplained[k] += errors[token] > slight && margins[k] >= doubtful_margin ? 1 : 0;
      doubtful[k] += margins[k] < doubtful_margin ? 1 : 0;
      harmless[k] += errors[token] < limit / 3 && margins[k] < -doubtful_margin ? 1 : 0;
      ties[k].tokens.members[token] = margins[k] < doubtful_margin && errors[token] > limit / 2;
    }
  }
  for (std::int64_t k = 0; k < most; ++k) {
    ties[k].k = k + 1;
    // Where most tokens are tied, a tie at the wrong ones is no evidence.
    const bool rare = doubtful[k] <= 2 + live * 2 / 5;
    if (wrong > 0 && unexplained[k] == 0 && harmless[k] <= wrong / 2 && rare) return ties[k];
  }
  return std::nullopt;
}

std::int64_t width_of(const tensor_pair& pair) { return pair.shape.empty() ? 1 : pair.shape[pair.shape.size() - 1]; }

/// A router has far fewer outputs than inputs. A name can vouch for one that has not quite so few.
bool may_route(const std::vector<tensor_pair>& pairs, std::int64_t position) {
  const tensor_pair& pair = pairs[position];
  std::int64_t input = 0;
  for (std::int64_t i = std::max<std::int64_t>(position - 2, 0); i < position; ++i)
    input = std::max(input, width_of(pairs[i]));
  const auto named = [&](const char* word) { return pair.run_name.find(word) != std::string::npos; };
  const bool vouched = named("rout") || named("gate") || named("gating") || named("expert") || named("moe");
  return width_of(pair) <= most_experts &&
         (vouched ? position == 0 || width_of(pair) * 2 <= input : width_of(pair) * 8 <= input);
}

/// Whether the tensor is a step's first, with one position for each sequence, and the scores are over a vocabulary.
bool may_choose_token(const near_tie_search& run, std::int64_t scores_at, std::int64_t position) {
  const int role = run.seen[position].role;
  const auto early = std::span(run.seen).first(std::min<std::int64_t>(scores_at, 3));
  return width_of(run.pairs[scores_at]) > width_of(run.pairs[position]) &&
         std::ranges::count(early, role, &observation::role) > 0;
}

/// The scores of each sequence's last position.
tensor_view last_position(const tensor_view& all) {
  return all.rank() < 2 ? all : all.select(-2, all.shape()[all.rank() - 2] - 1);
}

/// The tensor that needs explaining.
class suspect {
 public:
  suspect(const near_tie_search& run, std::int64_t position, double limit)
      : values_(read_valid(run.pairs[position])),
        diverged_(run.diverged),
        excluded_(diverged_.within(values_.run.view.shape())),
        discrete_(run.seen[position].is == observation::kind::discrete),
        limit_(limit) {}

  std::optional<near_tie> as_indices(const scores& from) const {
    if (!discrete_) return std::nullopt;
    return explain_indices(from, operands(values_.reference.view, values_.run.view, excluded_));
  }

  std::optional<near_tie> as_result(const scores& from, std::int64_t most, double least_change) {
    if (discrete_ && names_a_loser(from, operands(values_.reference.view, values_.run.view, excluded_)))
      return std::nullopt;
    if (!held_) held_.emplace(values_.reference.view, values_.run.view, circumstances{limit_ / 4, excluded_});
    const std::vector<double> errors = token_errors(*held_, {from.shape, std::vector<bool>(from.tokens())});
    if (errors.empty()) return std::nullopt;
    dims shape = from.shape;
    shape.push_back(from.choices);
    auto tie = explain_tokens(from, errors, diverged_.within(shape), std::max(limit_, least_change), most);
    if (!tie || discrete_) return tie;
    // Another choice gives other values, and not the same ones scaled or moved.
    const std::string pattern = explain(*held_).pattern;
    return pattern == "region" || pattern == "diffuse" || pattern == "sparse" ? tie : std::nullopt;
  }

  bool has_one_row_for_each(const scores& from) const {
    const tensor_view& run = values_.run.view;
    return run.rank() > 0 && run.size() == from.tokens() * run.shape()[run.rank() - 1];
  }

 private:
  pair_values values_;
  const set_aside& diverged_;
  exclusion excluded_;
  bool discrete_;
  double limit_;
  std::optional<decoded_pair> held_;
};

std::optional<near_tie> try_routing(suspect& wrong, const pair_values& values, double roundoff, bool may_be_unlisted) {
  if (values.run.view.size() > most_scores) return std::nullopt;
  const scores from(values.reference.view, values.run.view, roundoff);
  if (auto tie = wrong.as_indices(from)) return tie;
  if (!may_be_unlisted) return std::nullopt;
  return wrong.as_result(from, std::min(most_chosen, from.choices / 2), least_expert_change);
}

std::optional<near_tie> try_next_token(suspect& wrong, const pair_values& values, double roundoff,
                                       bool may_be_unlisted) {
  const tensor_view x = last_position(values.reference.view), y = last_position(values.run.view);
  if (x.size() > most_scores) return std::nullopt;
  for (const bool last_only : {true, false}) {
    // Scores of two axes are either one sequence's positions or a batch.
    if (!last_only && (values.run.view.rank() != 2 || values.run.view.size() > most_scores)) break;
    const scores from(last_only ? x : values.reference.view, last_only ? y : values.run.view, roundoff);
    std::optional<near_tie> tie = wrong.as_indices(from);
    if (!tie && may_be_unlisted && wrong.has_one_row_for_each(from)) tie = wrong.as_result(from, 1, least_token_change);
    if (!tie) continue;
    tie->ends_step = tie->k == 1;
    return tie;
  }
  return std::nullopt;
}

}  // namespace

std::optional<near_tie> near_tie_search::find(std::int64_t position, double limit) const {
  suspect wrong(*this, position, limit);
  const bool discrete = seen[position].is == observation::kind::discrete;
  std::set<int> routers;
  for (std::int64_t at = position - 1; at >= 0 && position - at <= routing_reach; --at) {
    // An earlier layer's flip would have shown by now.
    if (seen[at].role == seen[position].role && pairs[at].shape == pairs[position].shape) break;
    if (seen[at].is != observation::kind::floats || width_of(pairs[at]) < 2) continue;
    const bool recent = position - at <= step_reach;
    const bool routes = may_route(pairs, at) && (recent || seen[at].role_count > 1);
    const bool chooses = recent && (discrete || may_choose_token(*this, at, position));
    if (routes && (!routers.insert(seen[at].role).second || routers.size() > most_routers)) break;
    if (!routes && !chooses) continue;
    const pair_values values = read_valid(pairs[at]);
    const double roundoff = seen[at].format.roundoff;
    std::optional<near_tie> tie;
    if (chooses && !routes) tie = try_next_token(wrong, values, roundoff, !discrete);
    if (!tie && (routes || discrete)) tie = try_routing(wrong, values, roundoff, routes);
    if (!tie) continue;
    tie->position = at;
    return tie;
  }
  return std::nullopt;
}

}  // namespace kernelscope::diagnose
