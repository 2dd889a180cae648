#include "diff/verdict/hard_checks.hpp"

#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose {
namespace {

std::int64_t count_of(const std::optional<explanation>& how) {
  return how ? std::get<std::int64_t>(how->evidence.at("count")) : 0;
}

/// Noise that is large in one element is large in its row or its column too.
bool has_stray_element(const decoded_pair& pair) {
  constexpr double stands_out = 11;
  std::int64_t worst = 0;
  for (std::int64_t i = 1; i < pair.size; ++i) {
    if (std::abs(pair.error_at(i)) > std::abs(pair.error_at(worst))) worst = i;
  }
  // An activation function lets the noise of a large input through where the input crosses zero.
  if (pair.x[worst] == 0 || pair.y[worst] == 0) return false;
  const auto level_along = [&](std::int64_t first, std::int64_t end, std::int64_t step) {
    double squares = 0, count = 0;
    for (std::int64_t i = first; i < std::min(end, pair.size); i += step) {
      if (i == worst || pair.x[i] == 0) continue;
      squares += std::pow(pair.error_at(i), 2);
      ++count;
    }
    return count < 15 ? INFINITY : std::sqrt(squares / count);
  };
  const std::int64_t column = worst % pair.columns, row = worst - column;
  const double around =
      std::max({level_along(row, row + pair.columns, 1), level_along(column, pair.size, pair.columns), pair.noise});
  // A value that belongs elsewhere is wrong by about its size. Amplified noise is a small part of it.
  const double error = std::abs(pair.error_at(worst));
  return error > 0.4 && error > stands_out * around;
}

}  // namespace

bool fails_hard_check(const tensor_pair& pair, const observation& seen, const assessment& judged,
                      const exclusion& excluded) {
  const double noise = judged.expected;
  const measurement& measured = seen.measured;
  if (measured.run_max == 0 && measured.reference_max > 0 && measured.ordinary > 1) return true;
  const bool zeros = measured.zeroed >= 4;
  const bool plateau =
      measured.at_run_max >= 3 && measured.reference_max > measured.run_max * (1 + 2 * seen.format.roundoff + noise);
  const bool spike =
      judged.calm && judged.excess > 0.25 && noise < 0.08 &&
      measured.levels[peak] > std::max({0.4, 11 * std::max(noise, measured.levels[bulk]), 2 * judged.expected_peak});
  if (!zeros && !plateau && !spike) return false;
  const pair_values values = read_valid(pair);
  const decoded_pair held(values.reference.view, values.run.view, {noise, excluded});
  // Where a ReLU gives zeros anyway, noise can take a flat patch below it.
  const bool rectified = std::ranges::count(held.x, 0.0F) * 10 > held.size && std::ranges::min(held.x) == 0;
  return (zeros && !rectified && count_of(patterns::unwritten(held)) >= 16) ||
         (plateau && count_of(patterns::clamped(held)) >= 3) ||
         (spike && has_stray_element(held) && patterns::sparse(held));
}

}  // namespace kernelscope::diagnose
