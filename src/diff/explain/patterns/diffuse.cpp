#include "core/format.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// Says so if the first or last slice is spared, or if the error grows or fades along an axis.
void describe_trend(const decoded_pair& pair, const slicing& cut, explanation& how) {
  if (cut.length < 8 || pair.size / cut.length < 16) return;
  std::vector<double> levels(cut.length);
  for (std::int64_t i = 0; i < pair.size; ++i) levels[cut.slice_of(i)] += std::pow(pair.error_at(i), 2);
  for (double& level : levels)
    level = std::sqrt(level * static_cast<double>(cut.length) / static_cast<double>(pair.size));
  const std::int64_t quarter = cut.length / 4;
  double early = 0, late = 0;
  for (std::int64_t i = 0; i < quarter; ++i) {
    early += levels[i] / static_cast<double>(quarter);
    late += levels[cut.length - 1 - i] / static_cast<double>(quarter);
  }
  const std::string noun = slice_noun(pair, cut);
  const auto spared = [&](double level) { return level < 2 * pair.noise && level < 0.2 * pair.error; };
  if (spared(levels.front())) {
    how.measured.push_back(formatted("The first {} is right.", noun));
    how.guesses.emplace_back(
        "If those are tokens: the first has no rotation and attends only to itself, so check the "
        "rotary embedding and the attention scores.");
  } else if (spared(levels.back()) && early > 2 * late) {
    how.measured.push_back(formatted("The last {} is right.", noun));
    how.guesses.emplace_back(
        "If those are tokens: only the last has nothing after it to see, so check the causal mask.");
  }
  if (std::max(early, late) > 2.5 * std::min(early, late)) {
    how.measured.push_back(formatted(
        "The error goes from {:.2g} in the first quarter of the {}s to {:.2g} in the last.", early, noun, late));
  }
}

}  // namespace

explanation diffuse(const decoded_pair& pair) {
  double products = 0, x_squares = 0, y_squares = 0;
  for (std::int64_t i = 0; i < pair.size; ++i) {
    // The scale without the element's own value, which would damp the signal and not the error. Outliers are capped.
    const double own = static_cast<double>(pair.x[i]) * pair.weight[i];
    const double weight = pair.weight[i] / std::sqrt(std::max(1 - own * own, 0.05));
    const double x = pair.x[i] * weight, y = pair.y[i] * weight;
    products += x * y;
    x_squares += x * x;
    y_squares += y * y;
  }
  const double correlation = products == 0 ? 0 : products / std::sqrt(x_squares * y_squares);
  explanation how{"diffuse"};
  how.measured.emplace_back("The error is spread out, and no move, factor or offset explains it.");
  how.evidence["correlation"] = correlation;
  if (pair.size >= 16 && correlation < 0.99) {
    how.measured.push_back(
        formatted("The run's correlation with the reference is {:.2f}, and its size is {:.3g} times "
                  "the reference's.",
                  correlation, x_squares > 0 ? std::sqrt(y_squares / x_squares) : INFINITY));
    // The share of a sum's independent terms that is kept is both the squared correlation and the gain.
    const double kept = correlation * correlation;
    if (std::abs(correlation) < 0.2) {
      how.guesses.emplace_back("The two are unrelated: check the inputs, the weights and their layout.");
    } else if (std::abs(products / x_squares - kept) < 0.1 * (1 - kept)) {
      how.guesses.push_back(
          formatted("A sum that lacks about {:.0f}% of its terms would look like this.", 100 * (1 - kept)));
    }
  }
  for (const slicing& cut : pair.slicings()) {
    if (cut.inner > 1 && cut.axis != slicing::no_axis) describe_trend(pair, cut, how);
  }
  return how;
}

}  // namespace kernelscope::diagnose::patterns
