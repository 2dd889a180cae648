#include "diff/verdict/roles.hpp"

#include <algorithm>
#include <cmath>
#include <deque>

#include "diff/measure/quantile.hpp"
#include "diff/verdict/limits.hpp"

namespace kernelscope::diagnose {
namespace {

/// Attention has three inputs, and one more tensor may lie among them.
constexpr std::size_t recent_count = 4;

/// The geometric mean of how far the statistics of size have risen.
double growth_over(const statistics& levels, const statistics& inputs, double rounding) {
  constexpr statistic sizes[] = {typical_row, worst_row, worst_column, peak};
  const double typical = std::max(inputs[typical_row], rounding);
  double product = 1;
  for (const statistic each : sizes) product *= levels[each] / std::max(inputs[each], ordinary_noise[each] * typical);
  return product > 0 ? std::pow(product, 1.0 / std::size(sizes)) : 0;
}

std::optional<double> growth_along_edges(std::span<const observation> seen, const run_graph& graph,
                                         const std::vector<std::int64_t>& members) {
  // With fewer, a faulty layer would set the median.
  constexpr std::size_t fewest_layers = 3;
  std::vector<double> growths;
  for (const std::int64_t at : members) {
    const std::vector<std::int64_t>* sources = graph.inputs_of(at);
    if (sources == nullptr) continue;
    statistics inputs{};
    for (const std::int64_t source : *sources) {
      std::ranges::transform(inputs, seen[source].measured.levels, inputs.begin(), std::ranges::max);
    }
    growths.push_back(growth_over(seen[at].measured.levels, inputs, seen[at].format.noise));
  }
  if (growths.size() < fewest_layers) return std::nullopt;
  return std::max(1.0, quantile(growths, 0.5));
}

}  // namespace

bool shows_noise(const observation& seen) {
  const measurement& measured = seen.measured;
  if (seen.is == observation::kind::summaries) return measured.ordinary > 0;
  return seen.is == observation::kind::floats && measured.nonzero >= enough_for_statistics &&
         (!seen.incomparable || seen.rest);
}

role_survey::role_survey(std::span<const observation> seen, const run_graph& graph)
    : seen_(seen),
      numbers_(graph.roles),
      tensors_(seen.size()),
      roles_(numbers_.empty() ? 0 : std::ranges::max(numbers_) + 1) {
  std::vector<double> growths(seen.size());
  std::deque<std::int64_t> recent;
  for (std::int64_t at = 0; at < std::ssize(seen); ++at) {
    const measurement& measured = seen[at].measured;
    tensor& own = tensors_[at];
    statistics inputs{};
    for (const std::int64_t earlier : recent) {
      const statistics& levels = seen[earlier].measured.levels;
      if (measured.rms > 0 && levels == measured.levels && seen[at].is == observation::kind::floats)
        own.original = earlier;
      std::ranges::transform(inputs, levels, inputs.begin(), std::ranges::max);
    }
    own.recent_begin = recent.empty() ? 0 : recent.front();
    if (own.original || !shows_noise(seen[at])) continue;
    growths[at] = growth_over(measured.levels, inputs, seen[at].format.noise);
    roles_[numbers_[at]].members.push_back(at);
    recent.push_back(at);
    if (recent.size() > recent_count) recent.pop_front();
  }

  for (role& job : roles_) {
    const auto median = [&](const auto& value_at) {
      std::vector<double> values(job.members.size());
      std::ranges::transform(job.members, values.begin(), value_at);
      return quantile(values, 0.5);
    };
    if (job.members.size() < 2) continue;
    job.growth = median([&](std::int64_t at) { return growths[at]; });
    job.over_inputs = growth_along_edges(seen, graph, job.members);
    job.magnitude = median([&](std::int64_t at) { return seen[at].measured.magnitude; });
  }
}

double role_survey::size_ratio(std::int64_t position) const {
  const double usual = role_of(position).magnitude;
  return usual > 0 ? seen_[position].measured.magnitude / usual : 1;
}

double role_survey::level_later(std::int64_t position) const {
  // Further on, the noise that has built up hides what one operation adds.
  constexpr std::ptrdiff_t layers_checked = 2;
  const std::vector<std::int64_t>& members = role_of(position).members;
  const auto next = std::ranges::upper_bound(members, position);
  double most = 0;
  for (const std::int64_t at : std::span(next, std::min(members.end() - next, layers_checked))) {
    most = std::max(most, seen_[at].measured.levels[typical_row]);
  }
  return most;
}

}  // namespace kernelscope::diagnose
