#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

/// If size alone decides which elements broke, the reference shows at what size.
void note_overflow(const failed_pair& pair, double broken, double whole, explanation& how) {
  // The run's own values decided, and they differ from the reference's by the noise.
  const double nearly = 1 - std::min(6 * pair.noise, 0.25);
  if (whole <= 0 || broken < whole * nearly) return;
  how.evidence["threshold"] = broken;
  say(how, "In the reference their magnitude is {:.4g} or more, and the others' {:.4g} or less.", broken, whole);
  const dtype type = pair.run_type();
  const double end = largest_value(type), ratio = largest_value(dtype::f16) / broken;
  how.guesses.clear();
  if (broken < nearly * end) return guess(how, "An intermediate overflows: in f16, {:.3g} times the result.", ratio);
  guess(how, "The true values do not fit {}, which ends at {:.5g}: widen it or rescale.", info(type).name, end);
}

/// A factor in the finite values says more of the cause than the NaN do.
void note_factor(const failed_pair& pair, explanation& how) {
  constexpr double tolerance = 0.02;
  const std::optional<group_fit> fit = fit_groups(pair);
  if (!fit || !fit->is_gain || fit->groups > 1 || fit->lowest == 0) return;
  const double factor = fit->lowest;
  say(how, "Where both are finite, the run is the reference times {:.4g}.", factor);
  how.evidence["factor"] = factor;
  if (std::abs(factor / 2 - 1) < tolerance)
    how.guesses = {"e4m3fnuz codes that are read as e4m3fn come out twice as large, and the largest as NaN."};
  if (std::abs(factor * 2 - 1) < tolerance)
    how.guesses = {"e4m3fn codes that are read as e4m3fnuz come out half as large, and -0 as NaN."};
}

}  // namespace

std::optional<explanation> nonfinite(const failed_pair& pair) {
  if (!pair.has_broken()) return std::nullopt;
  const extent where = locate(pair, mark::broken());
  const auto [counts, sizes] = pair.sweeper->total(sweep::broken_term{}, {.above = mark::broken().above});
  const auto nans = static_cast<std::int64_t>(counts[0]), infs = static_cast<std::int64_t>(counts[1]);
  const auto after_nan = static_cast<std::int64_t>(counts[2]), lost = where.count - nans - infs;
  const double largest_broken = sizes[0], smallest_broken = -sizes[1];
  const element first = pair.at(where.first);
  explanation how{"nonfinite"};
  how.evidence = {{"nan_count", nans}, {"inf_count", infs}, {"begin", where.begin}, {"end", where.end}};
  const std::string part = box_text(pair, where.around);
  if (lost < where.count)
    say(how, "The run has {} NaN and {} inf that the reference lacks, within {}.", nans, infs, part);
  if (lost > 0) say(how, "The run is finite at {} where the reference is not.", counted(lost, "element"));
  say(how, "The first is {}.", element_text(pair, first));
  add_position(how, "first", pair, first.flat);
  if (lost > 0 && pair.reference_of(first) == -INFINITY) how.guesses = {"A mask is missing or misplaced."};
  // A softmax or a norm spoils all the elements that it sums over, so its NaN lie side by side.
  if (after_nan * 4 > nans * 3)
    how.guesses = {"Check a softmax for its maximum and for rows that are all masked, and a norm for its epsilon."};
  if (lost == 0 && largest_broken > 0) {
    note_overflow(pair, smallest_broken, pair.values.reference_largest / pair.prescale(), how);
  }
  note_factor(pair, how);
  return how;
}

}  // namespace kernelscope::diagnose::patterns
