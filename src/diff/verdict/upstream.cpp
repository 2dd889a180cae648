#include "diff/verdict/upstream.hpp"

#include <cmath>
#include <numbers>

#include "diff/verdict/limits.hpp"

namespace kernelscope::diagnose {
namespace {

/// A product has the noise of both its factors, which is this much more if they are equally noisy.
constexpr double most_fan_in = std::numbers::sqrt2;

harm harm_of(const observation& seen) {
  const statistics& levels = seen.measured.levels;
  // Wrong indices or shapes can lead to anything, and a summary shows only a part of the error.
  const bool is_measured = seen.is == observation::kind::floats && seen.structure == observation::misfit::none;
  // One operation can spread a row's or a channel's error over all.
  return {std::max({is_measured ? levels[worst_row] : 1, levels[worst_column], levels[peak] / ordinary_noise[peak]}),
          seen.measured.nonfinite_errors > 0, seen.structure == observation::misfit::of_shapes};
}

void add_harm(std::optional<harm>& total, const std::optional<harm>& more) {
  if (!more) return;
  const harm before = total.value_or(harm{});
  total = {std::max(before.error, more->error), before.nonfinite || more->nonfinite,
           before.misshapen || more->misshapen};
}

/// A coarse dtype rounds unevenly, and says nothing of the tensors that it does not feed.
statistics noise_in(const observation& seen) {
  const double typical = seen.measured.levels[typical_row];
  const bool is_stored_coarsely = seen.format.noise > coarse_rounding && typical < seen.format.noise;
  return is_stored_coarsely ? statistics{typical} : seen.measured.levels;
}

}  // namespace

upstream::upstream(std::span<const observation> seen, const run_graph& graph, const role_survey& roles)
    : seen_(seen),
      graph_(graph),
      roles_(roles),
      last_of_role_(seen.size()),
      passed_(graph.inputs.size()),
      cached_harm_(graph.inputs.size()) {}

std::int64_t upstream::layer_begin(std::int64_t at) const {
  const std::optional<std::int64_t> last = last_of_role_[graph_.roles[at]];
  return std::max(last ? std::min(*last, roles_.recent_begin(at)) : 0, recovered_at_);
}

upstream::arrival upstream::by_order(std::int64_t at) const {
  const std::int64_t begin = layer_begin(at);
  if (!noise_before_fault_) return {noise_.highest_since(begin), std::nullopt};
  return {*noise_before_fault_,
          harm{errors_.highest_since(begin)[0], last_nonfinite_ >= begin, last_misshapen_ >= begin}};
}

upstream::arrival upstream::by_edges(std::int64_t at, const std::vector<std::int64_t>& inputs) const {
  arrival came{by_order(at).noise, std::nullopt};
  statistics own{};
  double together = 0;
  for (const std::int64_t input : inputs) {
    together = std::hypot(together, passed_[input].noise[typical_row]);
    // Attention reads what earlier steps have left in a cache.
    const std::int64_t first = graph_.first_step[input];
    add_harm(came.wrong, passed_[input].wrong);
    if (first != input) add_harm(came.wrong, cached_harm_[first]);
    for (const std::int64_t source : {input, first}) {
      std::ranges::transform(own, passed_[source].noise, own.begin(), std::ranges::max);
    }
  }
  if (came.wrong) return came;
  // The noise of the layer is the bound, unless the other layers show how much this operation makes of its inputs'.
  const std::optional<double> growth = roles_.growth_over_inputs(at);
  const double fan_in = own[typical_row] > 0 ? std::clamp(together / own[typical_row], 1.0, most_fan_in) : 1;
  for (int each = 0; each < statistic_count; ++each) {
    if (growth) came.noise[each] = std::min(came.noise[each], std::max(*growth, fan_in) * own[each]);
    came.noise[each] = std::max(came.noise[each], own[each]);
  }
  if (came.noise[typical_row] > 0) {
    came.growth = std::max(growth.value_or(1), fan_in) * own[typical_row] / came.noise[typical_row];
  }
  return came;
}

upstream::arrival upstream::arrive(std::int64_t at) {
  if (noise_before_fault_ && last_wrong_ < layer_begin(at) && !graph_.exact) {
    noise_before_fault_.reset();
    recovered_at_ = last_wrong_ + 1;
  }
  const std::vector<std::int64_t>* inputs = graph_.inputs_of(at);
  return inputs == nullptr ? by_order(at) : by_edges(at, *inputs);
}

void upstream::add_fault(std::int64_t at) {
  const harm own = harm_of(seen_[at]);
  noise_before_fault_ = by_order(at).noise;
  last_wrong_ = at;
  if (own.nonfinite) last_nonfinite_ = at;
  if (own.misshapen) last_misshapen_ = at;
  errors_.add(at, {own.error});
}

void upstream::pass_on(std::int64_t at, const arrival& came, bool is_wrong) {
  const observation& seen = seen_[at];
  is_wrong = is_wrong && graph_.accumulates;
  if (is_wrong) add_fault(at);
  if (shows_noise(seen)) {
    last_of_role_[graph_.roles[at]] = at;
    noise_.add(at, noise_in(seen));
  }
  if (passed_.empty()) return;

  // A sum can dilute an error until it passes, and the next operation bring it out again.
  passed_[at] = {shows_noise(seen) ? noise_in(seen) : came.noise, noise_before_fault_ ? came.wrong : std::nullopt};
  if (seen.is == observation::kind::discrete && seen.differing.count == 0) passed_[at].noise = {};
  if (!is_wrong) return;
  passed_[at].wrong = harm_of(seen);
  add_harm(cached_harm_[graph_.first_step[at]], passed_[at].wrong);
}

void upstream::add_copy(std::int64_t at, std::int64_t original) {
  if (passed_.empty()) return;
  passed_[at] = passed_[original];
  add_harm(cached_harm_[graph_.first_step[at]], cached_harm_[graph_.first_step[original]]);
}

}  // namespace kernelscope::diagnose
