#include "diff/verdict/verdict.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "diff/verdict/limits.hpp"
#include "diff/verdict/local.hpp"
#include "diff/verdict/steps.hpp"
#include "diff/verdict/upstream.hpp"

namespace kernelscope::diagnose {
namespace {

using kind = observation::kind;

/// The noise of 16 bits stays below this in the deepest models.
constexpr double most_plain_noise = 0.15;
/// A gate or a softmax can raise the error of a row this much. From the second size on, what follows can be anything.
constexpr double inherited_growth = 6, boundless_error = 0.25;
/// Extremes are too much a matter of chance to be set by one other run, so this share of the inputs' counts too.
constexpr double inputs_beside_baseline = 0.7;

/// Whether narrow integers differ only as codes of noisy floats would: by the noise, and by one step of rounding.
bool is_requantised(const observation& seen, double noise) {
  // The codes of four bits reach 7. The worst element's noise is 8 typical ones, and a step of it changes 4 in 1.
  constexpr double fewest_levels = 7, worst_element = 8, changed_per_step = 4, changed_by_chance = 2;
  const measurement& measured = seen.measured;
  if (!seen.holds_codes || measured.reference_max < fewest_levels || noise == 0) return false;
  const double most_changed = changed_per_step * noise * measured.magnitude * static_cast<double>(measured.ordinary);
  return seen.differing.largest <= 1 + worst_element * noise * measured.reference_max &&
         static_cast<double>(seen.differing.count) <= most_changed + changed_by_chance;
}

/// Whether the reference's values are still there, under as much noise as coarse inputs explain. Zeros and unrelated
/// values have lost them, which shows as a gain.
bool is_drowned(const measurement& measured, const input_noise& inputs) {
  constexpr double most_lost = 0.5;
  return inputs.are_known && inputs.coarse && measured.levels[gain] < most_lost * measured.signal;
}

void add_excuse(excuse cause, allowances& widened) {
  widened.add(allowance::near_tie, cause == excuse::near_tie || cause == excuse::hidden_choice);
  widened.add(allowance::choice_order, cause == excuse::choice_order);
  widened.add(allowance::sign_flip, cause == excuse::sign_flip);
  widened.add(allowance::massive_input, cause == excuse::massive_input);
  widened.add(allowance::activation, cause == excuse::activation);
}

class walk {
 public:
  walk(std::span<const observation> seen, std::span<const expected_noise> noise, const run_graph& graph,
       const fitted_constants& fitted)
      : seen_(seen),
        noise_(noise),
        graph_(graph),
        fitted_(fitted),
        roles_(seen, graph),
        upstream_(seen, graph, roles_) {
    for (std::int64_t at = 0; at < std::ssize(seen); ++at) {
      const std::optional<std::int64_t> original = roles_.original(at);
      const bool is_copy = original && seen[at].structure == observation::misfit::none;
      results.push_back(is_copy ? copy_of(results[*original]) : judge_and_learn(at));
      if (is_copy) upstream_.add_copy(at, *original);
    }
  }

  std::vector<judgement> results;

 private:
  static judgement copy_of(judgement original) {
    if (original.is == status::fault) original.is = status::inherited;
    original.unsure = doubt::none;
    return original;
  }

  input_noise inputs_of(std::int64_t at, const upstream::arrival& came) const {
    const bool is_first = upstream_.is_first_of_role(at);
    const double growth = std::max(roles_.growth(at) * (is_first ? fitted_.first_of_role : 1), came.growth);
    input_noise inputs{came.noise, std::clamp(growth, 1.0, fitted_.most_role_growth), is_first, coarse_,
                       best_row_share_};
    inputs.are_known = graph_.inputs_of(at) != nullptr;
    if (!graph_.accumulates) inputs = {};
    if (!noise_[at].measured) return inputs;
    statistics levels = *noise_[at].measured;
    for (double& level : levels) level *= drift_;
    for (const statistic each : {worst_row, worst_column, column_gain, peak}) {
      levels[each] = std::max(levels[each], inputs_beside_baseline * inputs.levels[each]);
    }
    return {.levels = levels, .coarse = coarse_, .best_row_share = best_row_share_};
  }

  judgement judge_whole_numbers(const observation& seen, double noise) const {
    judgement result;
    if (seen.differing.count == 0) return result;
    result.widened.add(allowance::requantised, seen.excused == excuse::none && is_requantised(seen, noise));
    if (seen.excused == excuse::none && !result.widened.has(allowance::requantised)) result.wrong = cause::unequal;
    if (seen.excused != excuse::hidden_choice) return result;
    const double expected = fitted_.choices_per_noise * noise * static_cast<double>(seen.measured.ordinary);
    const bool are_few =
        noise > 0 && static_cast<double>(seen.changed_choices) <= 1 + expected + 3 * std::sqrt(expected);
    return are_few ? judgement{.unsure = doubt::hidden_choice} : judgement{.wrong = cause::unequal};
  }

  judgement judge_floats(std::int64_t at, input_noise inputs, bool after_fault) const {
    const observation& seen = seen_[at];
    measurement measured = seen.rest.value_or(seen.measured);
    if (seen.underflows) measured.levels[zeroed] = 0;
    if (seen.excused == excuse::activation && !after_fault)
      std::ranges::transform(inputs.levels, measured.levels, inputs.levels.begin(), std::ranges::max);
    judgement result = assess(measured, noise_[at], inputs, fitted_);
    if (result.wrong == cause::gross && rerouted_) return {.is = status::diverged, .unsure = doubt::gap};
    if (result.wrong == cause::gross && is_drowned(measured, inputs)) {
      result.wrong = cause::none;
      result.unsure = doubt::growth;
    }
    if (result.wrong != cause::step) return result;
    const bool opens_trace = !upstream_.has_seen_noise();
    return weigh_step(result,
                      {seen_, roles_, at, opens_trace, noise_[at].declared || noise_[at].measured,
                       follows_position(measured, inputs, fitted_)},
                      fitted_);
  }

  /// As if the tensors that fed it had these errors, and were right.
  judgement judge_against(std::int64_t at, const upstream::arrival& came) const {
    const observation& seen = seen_[at];
    const input_noise inputs = inputs_of(at, came);
    const double noise = inputs.levels[typical_row];
    const cause mark = seen.other_tokens ? cause::none : hard_check(seen, std::max(noise, seen.format.noise));
    if (seen.incomparable && mark == cause::none) {
      return {.is = status::diverged, .unsure = seen.other_tokens ? doubt::gap : doubt::none};
    }

    judgement result;
    if (seen.is == kind::floats) result = judge_floats(at, inputs, came.wrong.has_value());
    if (seen.is == kind::summaries) result = assess_summary(seen.measured, noise_[at], inputs);
    if (seen.is == kind::discrete) result = judge_whole_numbers(seen, noise);
    add_excuse(seen.excused, result.widened);
    if (mark != cause::none && !graph_.exact) result.wrong = mark;
    if (seen.measured.nonfinite_errors > 0) result.wrong = cause::nonfinite;
    if (seen.structure != observation::misfit::none) result.wrong = cause::misfit;

    const bool no_numbers = seen.measured.both_nonfinite > 0 && seen.measured.ordinary == 0 && !graph_.exact;
    if (result.wrong != cause::none) {
      result.is = status::fault;
      result.unsure = doubt::none;
    } else if (seen.is == kind::empty || no_numbers) {
      result = {.is = status::unchecked, .unsure = no_numbers || seen.all_padding ? doubt::gap : doubt::none};
    }
    return result;
  }

  /// Whether the wrong tensors that may have fed it can explain its error.
  bool inherits(const observation& seen, const harm& wrong) const {
    // After a fault the values no longer show which tensors belong together, so a guess may be the wrong partner.
    if (graph_.exact || seen.guessed) return true;
    if (seen.structure == observation::misfit::of_shapes) return wrong.misshapen;
    if (wrong.nonfinite) return true;
    if (seen.measured.nonfinite_errors > 0 || seen.has_own_pattern) return false;
    if (!shows_noise(seen)) return true;
    return wrong.error > boundless_error || seen.measured.levels[worst_row] <= inherited_growth * wrong.error;
  }

  judgement judge_and_learn(std::int64_t at) {
    const upstream::arrival came = upstream_.arrive(at);
    judgement result = judge_against(at, came);
    if (came.wrong && (result.is == status::fault || result.unsure != doubt::none)) {
      if (inherits(seen_[at], *came.wrong)) result.is = status::inherited;
      result.unsure = doubt::none;
    }
    if (result.is == status::ok && result.unsure == doubt::none && has_grown_too_far(at)) result.unsure = doubt::growth;
    upstream_.pass_on(at, came, result.is == status::fault || result.is == status::inherited);
    learn(at, result);
    return result;
  }

  /// How much of a tensor's noise may be its own and not the run's: its role amplifies noise, or it has few rows.
  double passing_growth(std::int64_t at) const {
    // It keeps the bound well below the error of unrelated values.
    constexpr double most = 1.5;
    if (graph_.inputs_of(at) == nullptr) return 1;
    if (seen_[at].measured.rows < enough_for_statistics) return most;
    return std::min(roles_.growth_over_inputs(at).value_or(1), most);
  }

  /// Steps that each stay within the limits must not add up to much. It is said once.
  bool has_grown_too_far(std::int64_t at) {
    const double level = seen_[at].rest.value_or(seen_[at].measured).levels[typical_row];
    const double baseline = noise_[at].measured ? fitted_.typical_limit * (*noise_[at].measured)[typical_row] : 0;
    const bool is_coarse = coarse_ || noise_[at].rounding > coarse_rounding;
    const double bound = is_coarse ? most_noise : std::max(most_plain_noise, baseline);
    return seen_[at].is == kind::floats && level / passing_growth(at) > bound && !std::exchange(grown_, true);
  }

  void learn(std::int64_t at, const judgement& result) {
    const observation& seen = seen_[at];
    rerouted_ = rerouted_ || result.widened.has(allowance::near_tie) || (seen.incomparable && seen.rest);
    coarse_ = coarse_ || rerouted_ || noise_[at].rounding > coarse_rounding ||
              (noise_[at].measured && (*noise_[at].measured)[typical_row] > most_plain_noise) ||
              (result.widened.has(allowance::undecided_step) && seen.measured.levels[typical_row] > coarse_rounding);
    if (!shows_noise(seen)) return;
    const double typical = seen.measured.levels[typical_row];
    best_row_share_ = typical > 0 ? seen.measured.best_row / typical : 1;
    if (!noise_[at].measured || result.is != status::ok || !graph_.accumulates) return;
    const double baseline = std::max((*noise_[at].measured)[typical_row], noise_[at].rounding);
    drift_ = std::max(1.0, (drift_ + seen.measured.levels[typical_row] / baseline) / 2);
  }

  std::span<const observation> seen_;
  std::span<const expected_noise> noise_;
  const run_graph& graph_;
  const fitted_constants& fitted_;
  role_survey roles_;
  upstream upstream_;

  /// Whether tokens have made other choices, and whether anything so far accounts for much noise.
  bool rerouted_ = false, coarse_ = false, grown_ = false;
  /// How much noisier than the baseline the run has been of late.
  double drift_ = 1;
  double best_row_share_ = 1;
};

}  // namespace

std::vector<judgement> judge(std::span<const observation> seen, std::span<const expected_noise> noise,
                             const run_graph& graph, const fitted_constants& fitted) {
  const auto is_measured = [](const expected_noise& own) { return own.measured.has_value(); };
  if (!graph.accumulates && std::ranges::all_of(noise, is_measured)) return judge_local(seen, noise, graph.roles);
  return walk(seen, noise, graph, fitted).results;
}

}  // namespace kernelscope::diagnose
