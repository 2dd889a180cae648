#include "diff/explain/patterns/patterns.hpp"

// An error that follows the values of an earlier tensor, element by element, or that is a copy of them.

namespace kernelscope::diagnose::patterns {
namespace {

/// The factor by which the error is a multiple of an earlier tensor, and the share of its square that this leaves.
std::pair<double, double> fit_multiple(const failed_pair& pair, const earlier_tensor& earlier, bool in_sample) {
  const loaded_tensor loaded = earlier.read();
  const layout values = collapse(loaded.view);
  const auto term = [&](const element& each) {
    const double value = value_at(values, each.flat) * pair.values.prescale * each.weight;
    if (!std::isfinite(value)) return std::tuple{0.0, 0.0, squared(each.error)};
    return std::tuple{value * value, value * each.error, squared(each.error)};
  };
  const auto [squares, products, errors] = in_sample ? sum_over(pair.sample, term) : total(pair, term);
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

/// If the difference is a function of an input, elements with nearly the same input have nearly the same difference.
bool note_function(const failed_pair& pair, double most_left, explanation& how) {
  const auto reference = [&] { return loaded_tensor{pair.reference}; };
  const auto [name, read] = pair.earlier.empty() ? earlier_tensor{"the reference", reference} : pair.earlier.front();
  const loaded_tensor loaded = read();
  const layout input = collapse(loaded.view);
  std::map<std::pair<double, std::int64_t>, element> sorted;
  for (const element& each : pair.sample) {
    const double value = value_at(input, each.flat);
    if (each.is_ordinary() && std::isfinite(value)) sorted[{value, each.flat}] = each;
  }
  double steps = 0, sizes = 0;
  for (auto a = sorted.begin(), b = a; a != sorted.end() && ++b != sorted.end(); ++a) {
    const double weight = std::min(a->second.weight, b->second.weight);
    const auto error_of = [&](const element& each) { return each.error / each.weight * weight; };
    steps += squared(error_of(a->second) - error_of(b->second));
    sizes += squared(error_of(a->second)) + squared(error_of(b->second));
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
  if (pair.size < least_size || !is_floating(pair.run.type()) || how.evidence.contains("flushed_count")) return;
  // The reference is like its inputs, so a fit must beat a gain. To double or lose a residual is nearly a gain.
  const double left = 1 - (pair.all.gain() - 1) * pair.all.xe / pair.all.ee;
  const bool is_rough_gain = how.pattern == "scaled" && how.evidence.contains("factor") &&
                             left * squared(pair.error()) > squared(3 * pair.noise * std::max(pair.all.gain(), 1.0));
  if ((how.pattern != "diffuse" && !is_rough_gain) || note_multiple(pair, close * left, how) || is_rough_gain) return;
  if (pair.size >= least_for_function && note_function(pair, left_by_function * left, how)) return;
  note_multiple(pair, std::min(loose, loose_beside_gain * left), how);
}

void note_copy(const failed_pair& pair, explanation& how) {
  // Fewer elements may be equal by chance.
  constexpr std::int64_t least_wrong = 8;
  if (how.pattern == "unwritten" || how.pattern == "clamped") return;
  const dtype type = pair.run.type();
  for (const earlier_tensor& earlier : pair.earlier) {
    const loaded_tensor loaded = earlier.read();
    const layout values = collapse(loaded.view);
    // Only wrong elements count, so that a stale tile is found too. Zeros are equal in many tensors.
    const auto term = [&](const element& each) {
      const bool wrong = std::abs(each.error) > pair.clearly_wrong();
      const bool same = wrong && decode(type, encode(type, value_at(values, each.flat))) == pair.run_at(each.flat);
      return std::tuple{one_if(wrong), one_if(same), one_if(same && each.y != 0)};
    };
    const auto counts =
        confirm(pair, term, [](auto wrong, auto same, auto nonzero) { return nonzero > 0 && same * 20 >= wrong * 19; });
    if (!counts || std::get<2>(*counts) < least_wrong) continue;
    const char* const which = std::get<0>(*counts) == std::get<1>(*counts) ? "The" : "Nearly all the";
    say(how, "{} wrong values are a copy of the run's {}.", which, earlier.name);
    if (how.pattern == "diffuse" && !how.evidence.contains("follows")) how.guesses.clear();
    how.guesses.insert(how.guesses.begin(), "An operation was skipped, or a buffer was reused before it was written.");
    how.evidence["copy_of"] = earlier.name;
    return;
  }
}

}  // namespace kernelscope::diagnose::patterns
