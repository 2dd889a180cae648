#include <limits>

#include "core/format.hpp"
#include "core/text.hpp"
#include "diff/explain/box.hpp"
#include "diff/explain/patterns/patterns.hpp"
#include "diff/explain/wording.hpp"

namespace kernelscope::diagnose::patterns {
namespace {

double largest_finite(dtype type) { return decode(type, detail::largest_finite_code(info(type))); }

/// If size alone decides which elements broke, the reference shows at what size.
void guess_overflow(const decoded_pair& pair, double smallest_broken, double largest_whole, explanation& how) {
  if (smallest_broken < largest_whole * (1 - 6 * pair.noise) || smallest_broken == 0) return;
  how.evidence["threshold"] = smallest_broken;
  how.measured.push_back(formatted(
      "They are the largest elements: in the reference, those of magnitude {:.4g} or more.", smallest_broken));
  const dtype type = pair.run.type();
  if (is_floating(type) && smallest_broken > 0.97 * largest_finite(type)) {
    how.guesses.push_back(
        formatted("The true values do not fit {}, which ends at {:.5g}: use a wider dtype or rescale.", info(type).name,
                  largest_finite(type)));
  } else {
    how.guesses.push_back(formatted("An intermediate overflows: in f16, one that is about {:.3g} times the result.",
                                    largest_finite(dtype::f16) / smallest_broken));
  }
}

}  // namespace

std::optional<explanation> nonfinite(const decoded_pair& pair) {
  if (pair.nonfinite_errors == 0) return std::nullopt;
  std::vector<bool> broken(pair.size);
  std::int64_t nans = 0, infinities = 0, lost = 0, first = -1;
  double smallest_broken = std::numeric_limits<double>::max(), largest_whole = 0;
  for (std::int64_t i = 0; i < pair.size; ++i) {
    largest_whole = std::max(largest_whole, std::abs(pair.x[i]) / pair.part().prescale);
    if (pair.x[i] != 0 || pair.y[i] != 0 || pair.part().excluded.holds(i)) continue;
    const double x = pair.reference_at(i), y = pair.run_at(i);
    if (classify_element(x, y) != element_kind::nonfinite_error) continue;
    broken[i] = true;
    if (first < 0) first = i;
    ++(std::isnan(y) ? nans : std::isinf(y) ? infinities : lost);
    if (std::isfinite(x)) smallest_broken = std::min(smallest_broken, std::abs(x));
  }
  if (first < 0) return std::nullopt;

  explanation how{"nonfinite"};
  explanation bounds;
  const std::string where = describe(enclose(pair, [&](std::int64_t i) { return broken[i]; }), pair, bounds);
  how.evidence = {{"nan_count", nans},
                  {"inf_count", infinities},
                  {"begin", bounds.evidence["begin"]},
                  {"end", bounds.evidence["end"]}};
  if (nans + infinities > 0) {
    how.measured.push_back(
        formatted("The run has {} NaN and {} inf that the reference lacks, within {}.", nans, infinities, where));
  }
  if (lost > 0) {
    how.measured.push_back(formatted("The run is finite at {} where the reference is not.", counted(lost, "element")));
    how.guesses.emplace_back("If those are -inf, a mask is missing or misplaced.");
  }
  how.measured.push_back(formatted("The first is {}.", element_text(pair, first)));
  add_position(how, "first", pair, first);
  if (lost == 0 && largest_whole > 0) guess_overflow(pair, smallest_broken, largest_whole, how);
  if (nans > 0 && how.guesses.empty()) {
    how.guesses.emplace_back(
        "NaN comes from inf - inf, inf / inf, 0 / 0 or memory that was never set: check a softmax "
        "for its maximum and for rows that are all masked, and a norm for its epsilon.");
  }
  return how;
}

}  // namespace kernelscope::diagnose::patterns
