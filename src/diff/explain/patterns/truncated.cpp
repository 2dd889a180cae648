#include "diff/explain/patterns/patterns.hpp"

namespace kernelscope::diagnose::patterns {

std::optional<explanation> truncated(const failed_pair& pair) {
  // Rounding to the nearest value errs both ways equally often.
  constexpr std::int64_t least_ratio = 4, least_count = 32;
  // To cut off bits loses less than one rounding on average: that of bf16, at the most.
  const double gain = pair.sums.all.gain(), most_lost = std::min(2 * pair.noise, 0x1p-8);
  if (!is_floating(pair.run_type()) || gain >= 1 || gain < 1 - most_lost || !pair.is_noise(pair.error())) return {};
  const sweep::shrink_term::result counts = pair.sweeper->total(sweep::shrink_term{});
  const auto smaller = static_cast<std::int64_t>(counts.sums[0]), larger = static_cast<std::int64_t>(counts.sums[1]);
  if (smaller < least_count || smaller < least_ratio * larger) return std::nullopt;
  explanation how{"scaled"};
  say(how, "The run is nearer to zero than the reference in {}, and further from it in {}.",
      counted(smaller, "element"), larger);
  say(how, "On average it is the reference times {:.8g}.", gain);
  how.guesses.emplace_back("Results are rounded towards zero: a conversion may cut off the low bits.");
  how.evidence = {{"factor", gain}, {"smaller_count", smaller}, {"larger_count", larger}};
  return how;
}

}  // namespace kernelscope::diagnose::patterns
