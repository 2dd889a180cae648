#include "diff/measure/closer_look.hpp"

#include <algorithm>
#include <map>

#include "diff/measure/value_kinds.hpp"

namespace kernelscope::diagnose {
namespace {

/// A tensor is worth a look if its error is this many times that of the last few. The verdict's limits lie above.
constexpr double jump = 2, activation_jump = 2.5, stray_jump = 3;
constexpr std::int64_t recent_tensors = 4;
/// The peak of normal noise, over its root mean square, is below this.
constexpr double stray_over_typical = 12;
/// Another expert changes a token by at least this much, and by no more than this.
constexpr double least_expert_change = 0.01, most_expert_change = 20;
/// An unrelated value's error has a gain of 0.7 of its size.
constexpr double mostly = 0.85;
/// The weights of choices come next to them.
constexpr std::int64_t weights_reach = 2;

std::int64_t usual_width(const std::vector<tensor_pair>& pairs) {
  std::map<std::int64_t, std::int64_t> counts;
  for (const tensor_pair& pair : pairs) ++counts[pair.shape.empty() ? 1 : pair.shape[pair.shape.size() - 1]];
  return std::ranges::max_element(counts, {}, [](const auto& one) { return std::pair(one.second, one.first); })->first;
}

class follower {
 public:
  follower(const std::vector<tensor_pair>& pairs, std::vector<observation>& seen,
           const std::vector<double>& operand_noise)
      : pairs_(pairs), seen_(seen), run_{pairs, seen, usual_width(pairs), operand_noise} {}

  void visit(std::int64_t at) {
    observation& seen = seen_[at];
    // No choice makes a NaN or an overflow.
    if (seen.measured.nonfinite_errors > 0 || seen.is == observation::kind::summaries) return;
    const exclusion gone = leave_out_sequences(at);
    if (seen.incomparable) return;
    if (seen.is == observation::kind::discrete && seen.differing.count > 0 && follow_choices(at)) return;
    if (rerouted_ && follow_rerouted(at)) return;
    if (seen.is == observation::kind::empty || seen.structure != observation::misfit::none) return;

    const statistics& levels = seen.measured.levels;
    const bool floats = seen.is == observation::kind::floats;
    if (floats && levels[typical_row] > jump * std::max(recent(at, typical_row), seen.format.noise)) find_grid_of(at);
    if (floats && outgrows_previous(at) && only_carries_errors(run_, at)) {
      seen.excused = excuse::activation;
      return;
    }
    const double rough = std::max(jump * recent(at, worst_row), least_expert_change);
    // Another choice gives other values, and not the same ones times a factor.
    const bool is_scaled = levels[gain] > mostly * levels[worst_row];
    if (floats && levels[worst_row] > rough && levels[worst_row] < most_expert_change && !is_scaled) {
      // Noise alone takes the odd token past `rough`. One that is slight beside the flip stays in, to be judged.
      const double wrong = std::clamp(levels[worst_row] / 3, rough, 2 * rough);
      if (auto part = excuse_tokens(run_, at, wrong, gone)) return add_flip(std::move(*part));
    }
    const double stray =
        std::max(recent(at, peak), stray_over_typical * std::max(levels[typical_row], seen.format.noise));
    if (levels[peak] > stray_jump * recent(at, peak) && levels[peak] > stray && gone.empty()) {
      if (auto part = excuse_elements(run_, at, std::max(stray, levels[peak] / stray_over_typical)))
        add(std::move(*part));
    }
  }

  std::vector<excused_part> parts;

 private:
  double recent(std::int64_t position, statistic which) const {
    double highest = 0;
    for (std::int64_t at = std::max<std::int64_t>(position - recent_tensors, 0); at < position; ++at) {
      if (seen_[at].is != observation::kind::floats || (seen_[at].incomparable && !seen_[at].rest)) continue;
      highest = std::max(highest, seen_[at].measured.levels[which]);
    }
    return highest;
  }

  bool jumps(std::int64_t at, statistic which) const {
    return seen_[at].measured.levels[which] > std::max(jump * recent(at, which), least_expert_change);
  }

  bool outgrows_previous(std::int64_t at) const {
    if (at == 0 || seen_[at - 1].is != observation::kind::floats) return false;
    const statistics &now = seen_[at].measured.levels, &before = seen_[at - 1].measured.levels;
    return now[typical_row] > activation_jump * before[typical_row] ||
           now[worst_row] > activation_jump * before[worst_row];
  }

  exclusion elements_of(const token_set& tokens, std::int64_t at) const {
    if (tokens.members.empty() || seen_[at].is == observation::kind::empty) return {};
    return tokens.within(read_valid(pairs_[at]).run.view.shape());
  }

  void find_grid_of(std::int64_t at) {
    const pair_values values = read_valid(pairs_[at]);
    observation& seen = seen_[at];
    seen.grid =
        find_grid(operands(values.reference.view, values.run.view), seen.format.roundoff, seen.measured.magnitude);
  }

  /// Sequences of a batch do not meet, so one that follows other tokens is left out for good.
  exclusion leave_out_sequences(std::int64_t at) {
    if (sequences_.members.empty()) return {};
    if (std::ranges::count(sequences_.members, false) == 0) {
      seen_[at].incomparable = seen_[at].other_tokens = true;
      return {};
    }
    exclusion gone = elements_of(sequences_, at);
    if (!gone.empty()) seen_[at] = observe(pairs_[at], false, gone);
    return gone;
  }

  /// Measures what is left without the part.
  void add(excused_part part) {
    observation& seen = seen_[part.position];
    const observation rest = observe(pairs_[part.position], false, part.elements);
    if (seen.is == observation::kind::discrete && rest.differing.count > 0) return;
    seen.excused = part.cause;
    seen.rest = rest.measured;
    seen.incomparable = std::ranges::count(part.elements.units, false) == 0;
    parts.push_back(std::move(part));
  }

  void add_flip(excused_part part) {
    const std::int64_t at = part.position;
    if (!part.chooses_token) {
      part.elements = elements_of(part.tokens, at);
      return add(std::move(part));
    }
    add_sequences(part.tokens);
    part.elements = leave_out_sequences(at);
    seen_[at].excused = part.cause;
    parts.push_back(std::move(part));
  }

  void add_sequences(const token_set& tokens) {
    if (sequences_.members.size() != tokens.members.size()) sequences_ = tokens;
    for (const std::int64_t token : tokens.indices()) sequences_.members[token] = true;
  }

  bool follow_choices(std::int64_t at) {
    std::optional<excused_part> part = excuse_choices(run_, at);
    if (!part) return false;
    seen_[at].excused = part->cause;
    seen_[at].changed_choices = part->changed_choices;
    if (part->chooses_token) add_sequences(part->tokens);
    rerouted_ = part->chooses_token ? std::nullopt : part;

    const std::int64_t end = std::min(at + weights_reach + 1, std::ssize(pairs_));
    for (std::int64_t near = std::max(at - weights_reach, part->source + 1); near < end; ++near) {
      observation& weights = seen_[near];
      if (weights.is != observation::kind::floats || pairs_[near].shape != pairs_[at].shape) continue;
      const measurement by_choice = measure_by_choice(pairs_[near], pairs_[at], *part);
      if (weights.measured.nonfinite_errors == 0 && by_choice.rms < weights.measured.rms) weights.measured = by_choice;
      weights.excused = part->cause;
    }
    parts.push_back(std::move(*part));
    return true;
  }

  /// Up to the router's next choice, the tokens that it sent elsewhere differ, and so do buffers laid out by expert.
  bool follow_rerouted(std::int64_t at) {
    if (pairs_[at].role == pairs_[rerouted_->position].role) rerouted_.reset();
    observation& seen = seen_[at];
    if (!rerouted_ || seen.excused != excuse::none) return rerouted_.has_value();
    const bool differs = seen.structure != observation::misfit::none || seen.differing.count > 0 ||
                         jumps(at, worst_row) || jumps(at, typical_row);
    if (!differs || seen.measured.levels[worst_row] > most_expert_change) return false;
    const exclusion tokens = elements_of(rerouted_->tokens, at);
    if (tokens.empty()) seen.incomparable = true;
    if (tokens.empty() || rerouted_->changed_choices == 0) return tokens.empty();
    add({.cause = excuse::near_tie, .position = at, .source = rerouted_->position, .elements = tokens});
    return true;
  }

  const std::vector<tensor_pair>& pairs_;
  std::vector<observation>& seen_;
  observed_run run_;
  /// The latest choice of experts, if it differs.
  std::optional<excused_part> rerouted_;
  token_set sequences_;
};

}  // namespace

std::int64_t observed_run::width(std::int64_t position) const {
  const dims& shape = pairs[position].shape;
  return shape.empty() ? 1 : shape[shape.size() - 1];
}

std::int64_t observed_run::input_width(std::int64_t position) const {
  for (std::int64_t at = position - 1; at >= std::max<std::int64_t>(position - recent_tensors, 0); --at) {
    if (width(at) != width(position)) return width(at);
  }
  return 0;
}

std::vector<excused_part> look_closer(const std::vector<tensor_pair>& pairs, std::vector<observation>& seen,
                                      const std::vector<double>& operand_noise, const progress_callback& progress) {
  follower along(pairs, seen, operand_noise);
  for (std::int64_t at = 0; at < std::ssize(pairs); ++at) {
    if (progress) progress("looking closer", at, std::ssize(pairs));
    along.visit(at);
  }
  return std::move(along.parts);
}

}  // namespace kernelscope::diagnose
