#include "diff/explain/patterns/patterns.hpp"

// An error that follows the values of an earlier tensor, element by element, or that is a copy of them.

namespace kernelscope::diagnose::patterns {
namespace {

/// The factor by which the error is a multiple of an earlier tensor, and the share of its square that this leaves.
std::pair<double, double> fit_multiple(const failed_pair& pair, const earlier_tensor& earlier, bool in_sample) {
  const loaded_tensor loaded = earlier.read();
  const sweep::multiple_term term{collapse(loaded.view)};
  const auto term_of = [&](const element& each) { return term(each, pair.scale.pair()); };
  const auto [squares, products, errors] =
      (in_sample ? sum_over(pair.sample, term_of) : pair.sweeper->total(term)).sums;
  if (!std::isnormal(squares * errors)) return {0, 1};
  return {products / squares, std::max(1 - products * products / (squares * errors), 0.0)};
}

bool note_multiple(const failed_pair& pair, double most_left, explanation& how) {
  constexpr double tolerance = 0.05;
  std::vector<double> lefts(pair.earlier.size());
  for (std::size_t i = 0; i < lefts.size(); ++i) lefts[i] = fit_multiple(pair, pair.earlier[i], true).second;
  if (lefts.empty() || std::ranges::min(lefts) >= most_left) return false;
  const earlier_tensor& earlier = pair.earlier[std::ranges::min_element(lefts) - lefts.begin()];
  const auto [factor, left] = fit_multiple(pair, earlier, false);
  if (left >= most_left) return false;
  if (how.pattern != "diffuse") how = diffuse(pair);
  say(how, "The error follows the run's {}: {:.3g} times that tensor gives {:.0f}% of its square.", earlier.name,
      factor, 100 * (1 - left));
  how.evidence.insert({{"follows", earlier.name}, {"follows_factor", factor}, {"follows_share", 1 - left}});
  const char* mistake = "scaled wrongly, or added in the wrong place";
  if (std::abs(std::abs(factor) - 1) < tolerance) mistake = factor > 0 ? "added once too often" : "lost";
  how.guesses = {formatted("If {} is a residual or another term of a sum, it is {}.", earlier.name, mistake)};
  return true;
}

/// The sample's ordinary elements with the finite values that an input has there, sorted by those. Without an earlier
/// tensor, the input is the reference.
std::vector<std::pair<double, const element*>> sample_by_input(const failed_pair& pair) {
  const loaded_tensor loaded = pair.earlier.empty() ? pair.reference : pair.earlier.front().read();
  const layout input = collapse(loaded.view);
  std::vector<std::pair<double, const element*>> sorted;
  for (const element& each : pair.sample) {
    const double value = pair.earlier.empty() ? pair.reference_of(each) : sweep::value_at(input, each.flat);
    if (each.is_ordinary() && std::isfinite(value)) sorted.emplace_back(value, &each);
  }
  const auto place = [](const auto& entry) { return std::pair(entry.first, entry.second->flat); };
  std::ranges::sort(sorted, {}, place);
  sorted.erase(std::ranges::unique(sorted, {}, place).begin(), sorted.end());
  return sorted;
}

/// If the difference is a function of an input, elements with nearly the same input have nearly the same difference.
bool note_function(const failed_pair& pair, double most_left, explanation& how) {
  const std::string name = pair.earlier.empty() ? "the reference" : pair.earlier.front().name;
  const auto sorted = sample_by_input(pair);
  double steps = 0, sizes = 0;
  for (std::size_t i = 1; i < sorted.size(); ++i) {
    const element &a = *sorted[i - 1].second, &b = *sorted[i].second;
    const double weight = std::min(a.weight, b.weight);
    const auto error_of = [&](const element& each) { return each.error * (weight / each.weight); };
    steps += squared(error_of(a) - error_of(b));
    sizes += squared(error_of(a)) + squared(error_of(b));
  }
  if (!(steps < most_left * sizes)) return false;
  say(how, "In a sample, the error is mostly a function of the value in {}.", name);
  how.evidence["function_of"] = name;
  how.guesses = {"An elementwise function differs: check for another activation, or an approximation of it."};
  return true;
}

}  // namespace

void note_dependence(const failed_pair& pair, explanation& how) {
  // The shares of the squared error that may be left by a close fit, by a function, and by a loose fit.
  constexpr double close = 0.1, left_by_function = 0.4, loose = 0.6, loose_beside_gain = 0.9;
  constexpr std::int64_t least_size = 32, least_for_function = 256;
  if (pair.size < least_size || !is_floating(pair.run_type()) || how.evidence.contains("flushed_count")) return;
  const bool is_gain = how.pattern == "scaled" && how.evidence.contains("factor");
  if (how.pattern != "diffuse" && !is_gain) return;
  // The reference is like its inputs, so a fit must beat a gain. To double or lose a residual is nearly a gain.
  const moments& all = pair.sums_for_fits().all;
  const double left = 1 - (all.gain() - 1) * all.xe / all.ee;
  const bool is_rough = left * squared(pair.error()) > squared(3 * pair.noise * std::max(all.gain(), 1.0));
  if ((is_gain && !is_rough) || note_multiple(pair, close * left, how) || is_gain) return;
  if (pair.size >= least_for_function && note_function(pair, left_by_function * left, how)) return;
  note_multiple(pair, std::min(loose, loose_beside_gain * left), how);
}

void note_copy(const failed_pair& pair, explanation& how) {
  // Fewer elements may be equal by chance.
  constexpr std::int64_t least_wrong = 8;
  if (how.pattern == "unwritten" || how.pattern == "clamped") return;
  const auto are_copies = [](const sweep::copy_term::result& counts) {
    const auto [wrong, same, nonzero] = counts.sums;
    return nonzero > 0 && same * 20 >= wrong * 19;
  };
  for (const earlier_tensor& earlier : pair.earlier) {
    const loaded_tensor loaded = earlier.read();
    // Only wrong elements count, so that a stale tile is found too. Zeros are equal in many tensors.
    const sweep::copy_term term{collapse(loaded.view), static_cast<float>(pair.clearly_wrong())};
    const auto of_probes = sum_over(pair.probes, [&](const element& each) { return term(each, pair.scale.pair()); });
    const auto counts = confirm(pair, term, of_probes, are_copies, {.above = term.above});
    if (!counts) continue;
    const auto [wrong, same, nonzero] = counts->sums;
    if (nonzero < least_wrong) continue;
    const char* const which = wrong == same ? "The" : "Nearly all the";
    say(how, "{} wrong values are a copy of the run's {}.", which, earlier.name);
    if (how.pattern == "diffuse" && !how.evidence.contains("follows")) how.guesses.clear();
    how.guesses.insert(how.guesses.begin(), "An operation was skipped, or a buffer was reused before it was written.");
    how.evidence["copy_of"] = earlier.name;
    return;
  }
}

}  // namespace kernelscope::diagnose::patterns
